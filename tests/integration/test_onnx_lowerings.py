"""Each lowering against eager PyTorch, at sizes that the exporter never saw."""

import inspect
import os
import re
import subprocess

import pytest
import torch
from harness import BUILD, ROOT, Function, Kiln
from lowering_cases import CASES, RANDOM
from lowering_cases.common import INPUTS, layers
from onnx_harness import Job, error_of, export_all, serve
from scripted_cases import SCRIPTS

pytestmark = pytest.mark.xdist_group("lowerings")

CAPTURED = {"b": 3, "n": 5, "h": 9, "w": 8}
UNSEEN = [{"b": 4, "n": 7, "h": 12, "w": 11}, {"b": 6, "n": 4, "h": 7, "w": 14}]


class Case:
    def __init__(self, function, scripted=False):
        self.names = [name for name in inspect.signature(function).parameters if name != "net"]
        own = layers() if "net" in inspect.signature(function).parameters else {}
        self.model = Function(lambda net, *inputs: flat(function(*[net][: len(own)], *inputs)), **own)
        self.script = torch.jit.script(function) if scripted else None

    def inputs(self, sizes):
        return tuple(make([sizes.get(size, size) for size in shape]) for shape, make in map(INPUTS.get, self.names))

    def job(self, path, kind, **options):
        inputs = self.inputs(CAPTURED)
        if kind == "core":
            with open(path, "wb") as file:
                torch.export.save(torch.export.export(self.model, inputs).run_decompositions(), file)
            return Job(path, inputs, options=options)
        (self.script or torch.jit.trace(self.model, inputs, check_trace=False)).save(path)
        return Job(path, inputs, [INPUTS[name][0] for name in self.names], options)

    @torch.no_grad()
    def check(self, folder, job):
        assert not job.error
        served = serve(folder / job.artifact)
        for sizes in [CAPTURED, *UNSEEN, *UNSEEN] if job.shapes else [CAPTURED]:
            inputs = self.inputs(sizes)
            actual, expected = served(*inputs), self.model(*(x.clone() for x in inputs))
            errors = [error_of(*pair) for pair in zip(actual, expected, strict=True)]
            assert {i: error for i, error in enumerate(errors) if error > 1e-4} == {}, sizes


def flat(outputs):
    as_tensor = lambda x: x if torch.is_tensor(x) else torch.tensor(x)  # noqa: E731
    return tuple(as_tensor(x) for x in torch.utils._pytree.tree_leaves(outputs) if x is not None)


@torch.no_grad()
def exported(factory, functions, kind, **options):
    torch.manual_seed(0)
    folder = factory.mktemp(kind)
    cases = {name: Case(function, kind == "scripted") for name, function in functions.items()}
    jobs = {name: case.job(str(folder / f"m{i}"), kind, **options) for i, (name, case) in enumerate(cases.items())}
    export_all(Kiln(folder), list(jobs.values()))
    return {name: (cases[name], folder, job) for name, job in jobs.items()}


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    return exported(tmp_path_factory, CASES, "traced")


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return exported(tmp_path_factory, SCRIPTS, "scripted")


# torch.export cannot capture the first three, and gives the last an input that only Python can supply.
NOT_CORE = ["packed sequences", "sizes", "fake quantization", "square matrices"]
# It takes grouped products only in bfloat16, and decomposes complex writes into operators with no complex lowering.
NOT_CORE += ["grouped products", "complex products and writes"]


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    return exported(tmp_path_factory, {name: case for name, case in CASES.items() if name not in NOT_CORE}, "core")


@pytest.fixture(scope="module")
def random(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    ones = (torch.ones(200, 100),)
    jobs = {name: Job(str(folder / name), ones) for name in RANDOM}
    for name, job in jobs.items():
        torch.jit.trace(Function(lambda _, x, name=name: RANDOM[name](x)), ones, check_trace=False).save(job.model)
    export_all(Kiln(folder), list(jobs.values()))
    return jobs


@pytest.mark.parametrize("name", CASES)
def test_traced(traced, name):
    case, folder, job = traced[name]
    case.check(folder, job)


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripted(scripted, name):
    case, folder, job = scripted[name]
    case.check(folder, job)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_CORE])
def test_decomposed_into_core_aten(core, name):
    case, folder, job = core[name]
    case.check(folder, job)


@pytest.mark.parametrize("name", RANDOM)
def test_random(random, name):
    job = random[name]
    assert not job.error
    (actual,), expected = serve(job.artifact)(*job.inputs), RANDOM[name](*job.inputs)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert torch.stack(torch.std_mean(actual.double())).allclose(
        torch.stack(torch.std_mean(expected.double())), atol=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("opset", range(13, 26))
def test_an_opset_is_exact_or_names_the_one_needed(tmp_path_factory, opset):
    cases = exported(tmp_path_factory, CASES, "traced", opset_version=opset)
    for name, (case, folder, job) in cases.items():
        if job.error:
            needed = re.findall(r"^    `aten::.*: (.*)$", job.error, re.MULTILINE)
            assert needed and all(opset < int(cause.partition("needs opset ")[2]) <= 18 for cause in needed), name
        else:
            case.check(folder, job)


@pytest.fixture(scope="module")
def table():
    """The operators of each lowering."""
    listing = subprocess.run([BUILD / "tests" / "list_lowerings"], capture_output=True, text=True, check=True)
    return [line.split() for line in listing.stdout.splitlines()]


@pytest.mark.slow
def test_every_lowering_is_reached(table, traced, scripted, core, random):
    jobs = [job for cases in (traced, scripted, core) for _, _, job in cases.values()] + list(random.values())
    reached = {key for job in jobs for key in job.lowerings}
    # The tests of compressed models reach kiln's own operators.
    unreached = [keys[0] for keys in table if reached.isdisjoint(keys) and not keys[0].startswith("kiln::")]
    assert not unreached, " ".join(unreached)


def key_of(schema):
    return f"{schema.name}.{schema.overload_name}".removesuffix(".")


def test_every_key_is_an_operator(table):
    schemas = torch._C._jit_get_all_schemas()
    known = {key_of(schema) for schema in schemas}
    known |= {re.sub(r"(?<!_)_(\.|$)", r"\1", key) for key in known}
    known |= {f"{schema.name}.{own}" for schema in schemas for own in ("number", "sequence", "complex")}
    assert [key for keys in table for key in keys if key not in known and not key.startswith("kiln::")] == []


def test_core_aten_is_covered(table):
    def is_core(schema):
        packet = getattr(torch.ops.aten, schema.name.removeprefix("aten::"), None)
        return torch.Tag.core in getattr(getattr(packet, schema.overload_name or "default", None), "tags", [])

    core = {key_of(schema) for schema in torch._C._jit_get_all_schemas() if is_core(schema)}
    assert len(core) >= 190
    covered = {key.removesuffix(".complex") for keys in table for key in keys}
    functional = {key.removesuffix("_").removesuffix(".out") for key in core if not key.endswith("_backward")}
    assert functional - covered == set()


def test_the_documented_table_is_current(table):
    """Run with KILN_UPDATE_DOCS=1 to rewrite it."""
    overloads = {}
    for key in sorted(key for keys in table for key in keys if not key.startswith("kiln::")):
        name, _, overload = key.removeprefix("aten::").partition(".")
        overloads.setdefault(name, []).append(overload or "default")
    initial = lambda name: name.removeprefix("prim::").strip("_")[0].upper()  # noqa: E731
    rows = {}
    for name in sorted(overloads, key=lambda name: name.removeprefix("prim::").strip("_").lower()):
        listed = "" if overloads[name] == ["default"] else f" ({', '.join(overloads[name])})"
        rows.setdefault(initial(name), []).append(f"`{name}`{listed}")
    text = "".join(f"| {letter} | {', '.join(names)} |\n" for letter, names in rows.items())
    page, header = ROOT / "docs" / "onnx.md", "| | operators and overloads |\n| --- | --- |\n"
    before, _, current = page.read_text().partition(header)
    if os.environ.get("KILN_UPDATE_DOCS"):
        page.write_text(before + header + (current := text))
    assert current == text
