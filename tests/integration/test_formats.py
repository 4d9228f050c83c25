"""Formats with options of their own, folders as artifacts, and several entry points."""

import os
import stat
import subprocess
import threading
from pathlib import Path

import pytest
import torch
import torchkiln
from harness import TEST_PLUGINS, assert_agrees, load, save, stage, taplo, target
from onnx_harness import error_of, serve
from torch import nn

EXTENSIONS = TEST_PLUGINS / "extensions.so"
TOP = {"plugins": [EXTENSIONS]}


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(6, 3), nn.Linear(3, 6)

    def encode(self, x):
        return self.down(x).tanh()

    def decode(self, x):
        return self.up(x)

    def forward(self, x):
        return self.decode(self.encode(x))


@pytest.fixture
def coder():
    model, x = Coder().eval(), torch.randn(2, 6)
    batches = {"forward": x, "encode": x, "decode": torch.randn(2, 3)}
    torchkiln.capture(model, batches, "model", methods=list(batches))
    return model


def methods(path="out.methods", **options):
    return save(path, **{"calls": ["encode", "decode"], **options})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_folder_with_several_entry_points(kiln, coder):
    result = kiln.run(load(), methods("out.methods/"), **TOP)
    for name, width in [("encode", 6), ("decode", 3)]:
        served, x = serve(f"out.methods/{name}/model.onnx"), torch.randn(5, width)
        assert error_of(served(x), getattr(coder, name)(x)) < 1e-5
        assert served.proto.opset_import[0].version == 17
        assert f"checking `{name}`" in result.stderr
    [artifact] = result.report["artifacts"]
    listing = "find . -type f -printf '%P\\n' | LC_ALL=C sort | xargs sha256sum | sha256sum"
    assert artifact["sha256"] == subprocess.check_output(listing, shell=True, cwd="out.methods", text=True).split()[0]
    assert (artifact["path"], artifact["bytes"]) == ("out.methods", sum(map(len, files_in("out.methods").values())))


@pytest.mark.parametrize(
    ("fault", "status", "saying"),
    [
        ("wrong", 3, "in `decode`, the written file differs"),
        ("crash", 1, "killed by signal 9"),
        ("stray", 1, "outside its folder"),
    ],
)
def test_a_failure_leaves_the_old_folder_as_it_was(kiln, coder, fault, status, saying):
    kiln.run(load(), methods(), **TOP)
    before = files_in("out.methods")
    kiln.refuse(load(), methods(fault=fault), **TOP, status=status, saying=saying)
    assert files_in("out.methods") == before


def test_a_folder_is_replaced_whole_and_in_one_step(kiln, coder):
    kiln.run(load(), methods(), **TOP)
    os.chmod("out.methods", 0o750)
    seen, is_done = set(), threading.Event()

    def watch():
        while not is_done.is_set():
            seen.add(os.path.exists("out.methods/encode/model.onnx"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        kiln.run(load(), methods(calls=["encode", "forward"]), **TOP)
    finally:
        is_done.set()
        watcher.join()
    assert sorted(files_in("out.methods")) == [".kiln.files", "encode/model.onnx", "forward/model.onnx"]
    assert (seen, stat.S_IMODE(os.stat("out.methods").st_mode)) == ({True}, 0o750)


def test_a_folder_is_up_to_date_until_a_file_in_it_changes(kiln, coder):
    def status():
        return kiln.run(load(), methods(), **TOP).report["status"]

    assert [status(), status()] == ["ok", "up-to-date"]
    whole = files_in("out.methods")
    Path("out.methods/decode/model.onnx").unlink()
    assert (status(), files_in("out.methods")) == ("ok", whole)


def test_nothing_of_the_users_is_lost_with_a_folder(kiln, coder):
    Path("out.methods").mkdir()
    kiln.run(load(), methods(), **TOP)
    Path("out.methods/encode/notes.txt").write_text("mine")
    Path("file.methods").write_text("mine")
    before = files_in("out.methods")
    for stages, saying in [
        ([load(), methods()], "`encode/notes.txt`, which kiln did not publish"),
        ([load(), methods("file.methods")], "is a file, where a folder is to go"),
        ([load(), methods(".", format="methods")], "would be replaced whole"),
        ([load("out.methods/encode/model.onnx"), methods()], "and with it out.methods/encode/model.onnx"),
        ([load(), methods("new.methods"), save("new.methods/extra.pt")], "is in a folder that is written"),
        ([load(), save("new.methods/extra.pt"), methods("new.methods")], "and with it new.methods/extra.pt"),
    ]:
        kiln.refuse(*stages, **TOP, status=2, saying=saying)
    inside = kiln.call("run", kiln.write(load(), methods("new.methods"), **TOP), "--report", "new.methods/report.json")
    assert (inside.status, "replaces whole" in inside.stderr) == (2, True)
    assert (files_in("out.methods"), Path("file.methods").read_text()) == (before, "mine")


def test_versions_of_a_folder(kiln, coder):
    for calls in (["encode"], ["encode"], ["decode"]):
        kiln.run(load(), methods("repo/model.methods", calls=calls, versioned=True), **TOP, flags=["--force"])
    assert sorted(map(str, Path("repo").rglob("*.onnx"))) == [
        "repo/1/model.methods/encode/model.onnx",
        "repo/2/model.methods/decode/model.onnx",
    ]


def test_torchscript_verifies_more_methods_on_request(kiln, coder):
    result = kiln.run(load(), save(methods=["encode", "decode"], freeze=True))
    assert_agrees(torch.jit.load("out.pt").decode, coder.decode, torch.randn(5, 3))
    assert result.stderr.count("checking `") == 3
    kiln.refuse(load(), save(methods=["decod"]), saying="has no method `decod`")
    kiln.refuse(load(), stage("trace"), save(methods=["decode"]), saying="`decode` is gone")


def test_a_gate_judges_the_call_that_it_is_for(kiln, coder):
    x = torch.randn(30, 6)
    for name, labels in [("forward", (coder(x).argmax(1) + 1) % 6), ("encode", coder.encode(x).argmax(1))]:
        torch.save({"x": x, "labels": labels}, f"{name}.pt")
    of_forward = stage("evaluate", data="forward.pt", min=0.5)
    of_encode = stage("evaluate", data="encode.pt", min=0.5, method_name="encode")
    for calls in (["encode", "forward"], ["forward", "encode"]):
        kiln.refuse(load(), of_forward, methods(calls=calls), **TOP, status=3, saying="in `forward`, accuracy is 0 ")
        assert kiln.run(load(), of_encode, methods(calls=calls), **TOP).report["artifacts"][0]["accuracy"] == 1
    kiln.refuse(load(), of_forward, methods(), **TOP, saying="is for `forward`, but the artifact serves only `encode`")


def test_a_formats_options_are_validated(kiln, coder):
    mistakes = [
        (save("a.methods"), "needs the option `calls`"),
        (methods("b.methods", fault="rong"), "did you mean `wrong`?"),
        (save("c.steps", ofset=1), "did you mean `offset`?"),
        (save("d.steps", offset="1"), "`offset` must be an integer"),
        (save("e.pt", offset=1), "the format `torchscript` does not take `offset`"),
        (save("f", format="clashing"), "its option `tolerance` has the name of one of the stage's"),
        (save("g.unknown", freeze=True), "no format has the extension `.unknown`"),
    ]
    targets = [target(f"t{n}", each) for n, (each, _) in enumerate(mistakes)]
    saying = [*(words for _, words in mistakes), f"has {len(mistakes)} mistakes"]
    kiln.refuse(load(), target=targets, **TOP, status=2, saying=saying)


def test_the_listing_and_the_schema_follow_a_format(kiln):
    listing = kiln.call("stages", "save", "--plugin-path", EXTENSIONS).stdout
    assert "The format `methods` (.methods): A file for each method.\n  calls (a list of strings, required)" in listing
    flags = ["--plugin-path", EXTENSIONS]
    valid = [methods(), save("a", format="steps", offset=2), save("${out}", freeze=True), save("a.pt", metadata={})]
    invalid = [save("a.methods"), save("a.steps", offset="two"), save("a.pt", offset=2), methods(format="onnx")]
    statuses = [taplo(kiln, kiln.write(each), flags=flags).returncode for each in valid + invalid]
    assert statuses == [0] * 4 + [1] * 4
