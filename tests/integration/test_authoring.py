"""What helps to write a pipeline: the schema, the stage reference and shell completion."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import ROOT, TEST_PLUGINS, load, save, shell, stage, taplo, target

EXAMPLES = [*ROOT.glob("pipelines/*.toml"), *ROOT.glob("examples/*/*.toml")]


def test_the_examples_fit_the_schema(kiln):
    done = taplo(kiln, *EXAMPLES)
    assert done.returncode == 0, done.stderr
    assert f"total={len(EXAMPLES)} " in done.stderr


@pytest.mark.parametrize(
    "mistake",
    [
        {"stage": [stage("trase")]},
        {"stage": [load(chekpoint="a")]},
        {"stage": [stage("save")]},
        {"stage": [stage("set-mode", mode="test")]},
        {"stage": [save(verify="no")]},
        {"target": [target("a", stage("onnx", opset_version=99))]},
        {"input": [{"name": "x", "dtype": "float"}]},
        {"sead": 1},
    ],
)
def test_the_schema_finds_mistakes(kiln, mistake):
    mistake = dict(mistake)
    assert taplo(kiln, kiln.write(*mistake.pop("stage", [load()]), **mistake)).returncode == 1


def test_the_schema_takes_variables_and_plugins(kiln):
    pipeline = kiln.write(stage("misbehave", how="${how}", in_check="${late}", enabled="${on}"), seed="${seed}")
    assert taplo(kiln, pipeline).returncode == 1
    assert taplo(kiln, pipeline, flags=["--plugin-path", TEST_PLUGINS / "mischief.so"]).returncode == 0


@pytest.mark.parametrize("table", ["", "input", "target"])
def test_the_schema_has_the_keys_that_the_engine_reads(kiln, table):
    schema, unknown = json.loads(kiln.call("schema").stdout), {"zzzzzzzz": 1}
    error = kiln.call("check", kiln.write(**({table: [unknown]} if table else unknown))).stderr
    [choices] = re.findall(r"\^ choose from (.*)", error)
    assert set(re.findall(r"`(\w+)`", choices)) == set(
        (schema["definitions"][table] if table else schema)["properties"]
    )


def test_the_stage_reference_is_current(kiln):
    page, current = ROOT / "docs/stages.md", kiln.call("stages", "--markdown").stdout
    if os.environ.get("KILN_UPDATE_DOCS"):
        page.write_text(current)
    assert page.read_text() == current, "renew it with: KILN_UPDATE_DOCS=1 ./dev test -k is_current"


@pytest.mark.parametrize(
    ("typed", "offered"), [("kiln in", "inspect init"), ("kiln run --ta", "--target"), ("kiln stages se", "set-mode")]
)
def test_completion(typed, offered):
    Path("try.sh").write_text(
        f'eval "$(kiln completion bash)"; COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}\n'
        '_kiln; echo "${COMPREPLY[*]}"'
    )
    assert shell("bash try.sh").stdout.strip() == offered
