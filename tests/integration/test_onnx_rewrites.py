"""Rewrites of the ONNX graph, with eager PyTorch and ONNX Runtime as the judges."""

import inspect
import json
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from harness import ROOT, TEST_PLUGINS, Function, Kiln, capture, load, save, stage, target, tensor_input
from onnx_harness import Job, Served, assert_serves, export_all, serve
from torch import nn
from torch.nn import functional

# They share exports, and the compiler's cache with the other tests of an installed kiln.
pytestmark = pytest.mark.xdist_group("outside")

PLUGINS = [TEST_PLUGINS / "rewrites.so"]
INSTALLED = re.findall(r'KILN_ONNX_REWRITE\(.*, "(.*)"\)', (ROOT / "tests/plugins/rewrites.cpp").read_text())
ROWS = [tensor_input("x", "batch", 4)]


def only(*names):
    return {"skip_rewrites": [name for name in INSTALLED if name not in names]}


def operators(graph):
    counts = Counter(node.op_type for node in graph.node if node.op_type not in ("Constant", "Identity"))
    return sum((operators(attribute.g) for node in graph.node for attribute in node.attribute), counts)


def run_jobs(folder, jobs):
    """Returns the matches of each rewrite, for each job that got so far."""
    export_all(Kiln(folder), jobs, plugins=PLUGINS)
    stages = json.loads((folder / "report.json").read_text())["stages"]
    counts = {each["target"]: each["metrics"].get("rewrites") for each in stages if each["use"] == "onnx"}
    return [counts[f"t{number}"] for number in range(len(jobs))]


@dataclass
class Case:
    """A function of `x` and perhaps of layers, the matches of each rewrite, and all operators that are left."""

    function: object
    matches: dict
    left: str | None
    layers: dict = field(default_factory=dict)
    shape: tuple = ("batch", 4)
    options: dict = field(default_factory=dict)
    scripted: bool = False

    def __post_init__(self):
        self.model = Function(lambda net, x: self.function(x, *net.children()), **self.layers)

    def input(self, size):
        return torch.randn([size if isinstance(each, str) else each for each in self.shape])

    def job(self, path):
        x = self.input(3)
        (torch.jit.script(self.function) if self.scripted else torch.jit.trace(self.model, x, check_trace=False)).save(
            path
        )
        return Job(path, (x,), [self.shape], only(*self.matches) | self.options)


def in_branches(x):
    outer = x.cos().neg()
    return x.neg().neg().sin() if bool(x[0, 0] > 0) else outer.neg() + outer.sin().neg().neg()


def in_a_loop(x):
    for _ in range(x.size(0)):
        x = x.sin().neg().neg()
    return x


def residual(x, norm):
    total = x + x.sin()
    return norm(total) * total


def residual_read_early(x, norm):
    total = x + x.sin()
    return total.cos() * norm(total)


def rotated_attention(x):
    angles = torch.arange(x.size(2))[:, None] * torch.tensor([1.0, 0.3])
    cos, sin = (torch.cat([table, table], -1) for table in (angles.cos(), angles.sin()))
    query, key = (y * cos + torch.cat([-y[..., 2:], y[..., :2]], -1) * sin for y in (x, x.tanh()))
    return functional.scaled_dot_product_attention(query, key, x, scale=0.7)


def halves_over_themselves(x):
    total = x.abs().sum().half()
    return x * (total / total).float()


def in_eighths():
    layer = nn.Linear(32, 6, bias=False)
    layer.weight.data = torch.randint(-8, 8, (6, 32)) / 8
    return layer


def scaled_norm(**options):
    layer = nn.LayerNorm(4, eps=0.1, **options)
    nn.init.normal_(layer.weight)
    return layer


with torch.random.fork_rng():
    torch.manual_seed(0)
    HALVES = torch.tensor([0.5, -2, 2**-16, 3]).half()
    CASES = {
        "either order": Case(lambda x: (x.sin() + -x) * (-x.cos() + x), {"subtract": 2}, "Sin Sub Cos Sub Mul"),
        "one name is one value": Case(lambda x: (x + x) * (x + x.sin()), {"twice": 1}, "Mul Mul Add Sin"),
        "a number": Case(lambda x: x**2 - x**3, {"square": 1}, "Mul Pow Sub"),
        "a number in half precision": Case(
            lambda x: (x.round().half() ** 2).float(), {"square": 1}, "Round Cast Mul Cast"
        ),
        "new constants": Case(lambda x: x * 2 * 3 * 5, {"fold-factors": 2}, "Mul"),
        "a constant of halves": Case(
            lambda x: (x.sign().half() * HALVES * 4).float() / HALVES, {"fold-factors": 1}, None
        ),
        "a condition": Case(lambda x: x * torch.arange(4.0) * torch.arange(1.0, 5), {"fold-factors": 0}, "Mul Mul"),
        "a condition in the other order": Case(
            lambda x: torch.tensor(3.0) * (torch.arange(4.0) * x), {"fold-factors": 1}, "Mul"
        ),
        "an attribute": Case(
            lambda x: functional.leaky_relu(x, 0.0) + functional.leaky_relu(x, 0.1),
            {"plain-relu": 1},
            "Relu LeakyRelu Add",
        ),
        "another reader": Case(lambda x: (x.sin() + -x) * -x, {"subtract": 0}, "Sin Neg Add Mul"),
        "an output inside": Case(lambda x: (x.sin() + -x, -x), {"subtract": 0}, "Sin Neg Add"),
        "a shared value": Case(lambda x: (-x).abs() + -x, {"abs-of-negation": 1}, "Neg Abs Add"),
        "an input becomes the output": Case(lambda x: x.neg().neg(), {"double-negation": 1}, ""),
        "two outputs of a node": Case(lambda x: torch.cat(x.split([1, 3], 1), 1).sin(), {"rejoin": 1}, "Sin"),
        "those in another order": Case(lambda x: torch.cat(x.split([1, 3], 1)[::-1], 1), {"rejoin": 0}, "Split Concat"),
        "those of two nodes": Case(
            lambda x: torch.cat([x.split([1, 3], 1)[0], x.split([3, 1], 1)[1]], 1), {"rejoin": 0}, "Split Split Concat"
        ),
        "a root with several outputs": Case(lambda x: x.split([1, 2, 1], 1)[1:], {"slices": 1}, "Slice Slice"),
        "branches": Case(in_branches, {"double-negation": 2}, None, scripted=True),
        "a loop": Case(in_a_loop, {"double-negation": 1}, "Shape Gather Loop Sin", scripted=True),
        "another domain": Case(
            lambda x, a: a(functional.silu(x)), {"swish": 1}, "QuickGelu MatMul Add", {"a": nn.Linear(4, 2)}
        ),
        "order outranks names": Case(
            lambda x, a: a(functional.silu(x)),
            {"swish": 1, "after-swish": 1},
            "Neg Exp Add Div MatMul Add",
            {"a": nn.Linear(4, 2)},
        ),
        "a node moves up a chain": Case(
            lambda x: -(-x).tanh().tanh().tanh(), {"negate-first": 3, "double-negation": 1}, "Tanh Tanh Tanh"
        ),
        "a second result": Case(residual, {"skip-norm": 1}, "Sin SkipLayerNormalization Mul", {"a": scaled_norm()}),
        "an absent input": Case(
            residual, {"skip-norm": 1}, "Sin SkipLayerNormalization Mul", {"a": scaled_norm(bias=False)}
        ),
        "a second result that is read too early": Case(
            residual_read_early, {"skip-norm": 0}, None, {"a": scaled_norm()}
        ),
        "packed weights": Case(lambda x, a: a(x), {"four-bits": 1}, "MatMulNBits", {"a": in_eighths()}, ("batch", 32)),
        "a decoder's attention": Case(
            rotated_attention,
            {"rotary": 2, "attention": 1},
            None,
            shape=("batch", 2, "length", 4),
            options={"opset_version": 23},
        ),
        "a check": Case(lambda x: x.tanh(), {"guarded": 1}, None),
        "a constant as the replacement": Case(halves_over_themselves, {"self-quotient": 1}, "Cast Mul"),
        "a walk": Case(
            lambda x, a, head: head(a(x)),
            {"precise-head": 1},
            "MatMul Add Cast Cast MatMul Cast Add",
            {"a": nn.Linear(4, 3), "head": nn.Linear(3, 2)},
        ),
        "named axes": Case(
            lambda x: torch.cat([x, x]).neg().neg(),
            {"double-negation": 1, "negate-outputs-twice": 1},
            "Concat Neg Neg",
            options={"output_names": ["y"]},
        ),
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("rewrites")
    jobs = [case.job(str(folder / f"m{number}")) for number, case in enumerate(CASES.values())]
    return dict(zip(CASES, zip(jobs, run_jobs(folder, jobs), strict=True), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_matches_where_it_should_and_keeps_the_values(exported, name):
    case, (job, matches) = CASES[name], exported[name]
    assert not job.error
    assert {rewrite: count for rewrite, count in matches.items() if rewrite in INSTALLED} == case.matches
    served = serve(job.artifact)
    if case.left is not None:
        assert operators(served.proto.graph) == Counter(case.left.split())
    x = case.input(5)
    assert_serves(served, case.model, x)
    assert_serves(served, case.model, -x)


def test_an_output_keeps_its_name_and_its_axes(exported):
    [output] = Served(exported["named axes"][0].artifact).session.get_outputs()
    assert (output.name, output.shape) == ("y", ["2*batch", 4])


def test_a_weight_that_was_replaced_leaves_the_file(exported):
    assert [each.name for each in Served(exported["packed weights"][0].artifact).proto.graph.initializer] == [
        "a.weight_q4"
    ]


def test_what_a_replacement_assumes_is_checked(exported):
    with pytest.raises(Exception, match="an operand is too large"):
        Served(exported["a check"][0].artifact)(torch.full((2, 4), 2000.0))


class Squash(nn.Module):
    def forward(self, x):
        return x.tanh()


SQUASH_LINE = f"test_onnx_rewrites.py:{inspect.getsourcelines(Squash.forward)[1] + 1}"


def squashing(path="model"):
    model = nn.Sequential(nn.Linear(4, 3, bias=False), Squash(), nn.Linear(3, 2)).eval()
    capture(model, torch.randn(2, 4), "traced", path)
    return model


AT_TANH = rf"failed: at `Tanh` in layer `1` \(\S*{SQUASH_LINE}\), "
FAULTS = {
    "wrong-type": AT_TANH + r"it replaces a value of float32\[batch, 3\] by one of float64\[batch, 3\]",
    "wrong-shape": AT_TANH + r"it replaces a value of float32\[batch, 3\] by one of float32\[1, 3\]",
    "wrong-count": AT_TANH + "its replacement gives 2 values, and not 1",
    "wrong-name": AT_TANH + "the match has no value named `y`",
    "wrong-bytes": AT_TANH + r"a constant of float32\[2\] takes 8 bytes, not 16",
    "throws": AT_TANH + "not today",
    "decides": AT_TANH + "it calls `decide`",
    "reads-itself": AT_TANH + "a `Neg` would read `/1/Tanh`, which is not computed before it",
    "endless": AT_TANH + "it would never end",
    "wrong-value": r"differs is that of `aten::tanh` in layer `1` .*, which `wrong-value` replaced.*\n.*changed by",
    "wrong-kernel": r"Nothing.*\n.*changed by",
    "fails-to-run": r"it must fail(.|\n)*changed by",
}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    jobs = {
        name: Job(str(folder / name), (torch.randn(2, 4),), [("batch", 4)], only(name, "square")) for name in FAULTS
    }
    for job in jobs.values():
        squashing(job.model)
    run_jobs(folder, list(jobs.values()))
    return jobs


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_rewrite_is_named_and_nothing_is_published(faults, name):
    job = faults[name]
    assert re.search(FAULTS[name], job.error), job.error
    assert f"`{name}`" in job.error and "`square`" not in job.error
    assert not Path(job.artifact).exists()


def test_skipping_a_rewrite_that_is_not_installed(kiln):
    squashing()
    stages = load(), stage("onnx", skip_rewrites=["exact-gate"]), save("out.onnx")
    kiln.refuse(*stages, input=ROWS, status=2, saying=["no rewrite `exact-gate`", "did you mean `exact-gates`"])


def test_kilns_own_rewrites_can_be_left_out(kiln):
    model = Function(lambda net, x: net.layer(x).sigmoid(), layer=nn.Linear(4, 3, bias=False))
    capture(model, torch.randn(2, 4), "traced")
    skipped = {"all": [], "none": ["exact-gates", "absorb-transposes"]}
    targets = [
        target(name, stage("onnx", skip_rewrites=names), save(f"{name}.onnx")) for name, names in skipped.items()
    ]
    result = kiln.run(load(), target=targets, input=ROWS)
    assert result.metrics("onnx")["rewrites"] == {"exact-gates": 1, "absorb-transposes": 1}
    assert operators(serve("all.onnx").proto.graph) == Counter(["MatMul", "Neg", "Exp", "Add", "Div"])
    assert operators(serve("none.onnx").proto.graph) == Counter(["Transpose", "MatMul", "Sigmoid"])
    assert_serves(Served("none.onnx"), model, torch.randn(5, 4))


def test_a_later_stage_walks_and_edits_the_graph(kiln):
    model = squashing()
    targets = [
        target("edited", stage("scale-tanh"), save("edited.onnx")),
        target("ruined", stage("scale-tanh", factor=2.0), save("ruined.onnx")),
        target("forged", stage("forge-onnx"), save("forged.onnx")),
        target("untouched", save("untouched.onnx")),
    ]
    result = kiln.attempt(load(), stage("onnx", **only()), target=targets, input=ROWS, plugins=PLUGINS)
    assert sorted(path.stem for path in Path().glob("*.onnx")) == ["edited", "untouched"]
    assert "the graph was changed by `scale-tanh`" in result.stderr
    assert "that the `onnx` stage did not make" in result.stderr

    seen = result.metrics("scale-tanh")
    assert re.fullmatch(rf"1 \S*{SQUASH_LINE}", seen["place"]) and seen["between"] == "MatMul MatMul"
    # The matrices are stored transposed, and are read as the graph has them.
    assert [seen[f"{i}.weight"] for i in (0, 2)] == [[model[i].weight[1, 0].item()] * 2 for i in (0, 2)]
    assert operators(serve("edited.onnx").proto.graph) - operators(serve("untouched.onnx").proto.graph) == {"Mul": 1}
    assert_serves(Served("edited.onnx"), model, torch.randn(5, 4))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.squash = nn.Parameter(torch.ones(4)), Squash()

    def forward(self, x):
        y = -self.squash(x + self.shift)
        if bool(y.sum() > 0.5):
            y = y.relu()
        return y


def test_the_graph_is_printed_after_a_rewrite_and_after_the_stage(kiln):
    capture(Branching().eval(), None, "scripted")
    stages = load(), stage("onnx", **only("negate-first")), save("out.onnx")
    flags = [f"--print-after={name}" for name in ("onnx", "negate-first", "exact-gates")]
    printed = kiln.run(*stages, input=ROWS, plugins=PLUGINS, flags=flags).stdout
    _, *parts = re.split(r"(?m)^# .*after (\S+)\n", printed)
    assert parts[::2] == ["exact-gates", "negate-first", "onnx"]
    before, after, last = parts[1::2]
    assert f"  /squash/Tanh: float32[batch, 4] = Tanh(/Add)  # squash, {SQUASH_LINE}\n" in before
    first = inspect.getsourcelines(Branching.forward)[1]
    y, test, relu = (f"test_onnx_rewrites.py:{first + offset}" for offset in (1, 2, 3))
    expected = f"""\
main(x: float32[batch, 4]):
  /Add: float32[batch, 4] = Add(x, shift: float32[4])  # {y}
  /Neg_1: float32[batch, 4] = Neg(/Add)  # {y}, by negate-first
  /Tanh: float32[batch, 4] = Tanh(/Neg_1)  # {y}, by negate-first
  /ReduceSum: float32[] = ReduceSum(/Tanh, [0, 1], keepdims=0)  # {test}
  /Less: bool[] = Less(0.5, /ReduceSum)  # {test}
  /If: float32[batch, 4] = If(/Less)  # {test}
    else_branch():
      /result: float32[batch, 4] = Identity(/Tanh)
      return /result: float32[?, 4]
    then_branch():
      /Relu: float32[batch, 4] = Relu(/Tanh)  # {relu}
      /result_1: float32[batch, 4] = Identity(/Relu)
      return /result_1: float32[?, 4]
  output: float32[batch, 4] = Identity(/If)
  return output: float32[batch, 4]
"""
    assert after.startswith(expected) and last.startswith(expected)


SOUND = ["double-negation", "subtract", "abs-of-negation", "negate-first", "square", "twice", "fold-factors"]
SOUND += ["plain-relu", "rejoin", "slices"]
STEPS = ["-{a}"] * 5 + ["{a} + {b}"] * 3 + ["{a}.tanh()"] * 2 + ["{a} * 0.5", "{a} * -1.5", "{a} * 0.75", "{a}.abs()"]
STEPS += ["{a}.tanh() ** 2", "{a} + {a}", "torch.nn.functional.leaky_relu({a}, 0.0)", "-{a} + {b}"]
STEPS += ["torch.cat({a}.split([1, 3], 1), 1)", "{a}.split([1, 3], 1)[0] * {b}.tanh()"]


def random_block(chance, names, indent, length):
    """Lines that add values to `names`. Most read the latest value, so that patterns form, and some an older one."""
    for _ in range(length):
        a, b = (names[-1] if chance.random() < share else chance.choice(names) for share in (0.75, 0.1))
        new, kind = f"v{chance.getrandbits(32)}", chance.random() if len(indent) < 3 else 1
        heads = [f"if bool(x[0, {chance.randrange(4)}] > 0):", "else:"] if kind < 0.06 else []
        heads += ["for _ in range(x.size(0) % 3):"] if 0.06 <= kind < 0.1 else []
        yield f"{indent}{new} = {a if heads else chance.choice(STEPS).format(a=a, b=b)}"
        for head in heads:
            inner = [*names, new]
            yield indent + head
            yield from random_block(chance, inner, indent + " ", 5)
            yield f"{indent} {new} = {inner[-1]}"
        names.append(new)


def random_program(seed):
    chance, names = random.Random(seed), ["x"]
    lines = list(random_block(chance, names, " ", 24))
    return "\n".join(["def forward(x):", *lines, f" return {names[-1]}, {', '.join(chance.sample(names, 2))}\n"])


def test_random_graphs_keep_their_values_under_sound_rewrites(kiln):
    sources = [random_program(seed) for seed in range(30)]
    jobs = [Job(f"m{i}", (torch.randn(2, 4),), [("batch", 4)], only(*SOUND)) for i in range(len(sources))]
    for source, job in zip(sources, jobs, strict=True):
        torch.jit.CompilationUnit(source).forward.save(job.model)
    matches = sum(map(Counter, run_jobs(kiln.folder, jobs)), Counter())
    assert min(matches[name] for name in SOUND) >= 3, matches
    for source, job in zip(sources, jobs, strict=True):
        assert not job.error, source
        served, scope = serve(job.artifact), {"torch": torch}
        exec(source, scope)
        for rows in (3, 4, 5, 8):
            assert_serves(served, scope["forward"], torch.randn(rows, 4))


class LlamaNorm(nn.Module):
    def __init__(self, *shape, axis=-1):
        super().__init__()
        self.weight, self.axis = nn.Parameter(torch.randn(shape)), axis

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(self.axis, keepdim=True) + 0.25))


def test_the_example_fuses_rms_norms_from_outside_the_tree(prefix, examples):
    own = nn.RMSNorm(4, eps=0.5)
    nn.init.normal_(own.weight)
    model = nn.Sequential(LlamaNorm(4), nn.Linear(4, 4), own, LlamaNorm(4, axis=1), LlamaNorm(4, 1)).eval()
    capture(model, torch.randn(2, 4, 4), "traced")
    targets = [target(f"at{opset}", stage("onnx", opset_version=opset), save(f"{opset}.onnx")) for opset in (23, 22)]
    inputs = [tensor_input("x", "batch", 4, 4)]
    pipeline = Kiln(Path()).write(load(), target=targets, input=inputs, plugins=[examples / "fuse_rms_norm.so"])
    log = subprocess.run(
        [prefix / "bin/kiln", "run", pipeline], capture_output=True, text=True, env={}, check=True
    ).stderr

    assert "the rewrite `fuse-rms-norm` is left out, since it needs opset 23" in log
    for path, fused in (("23.onnx", 2), ("22.onnx", 0)):
        counts = operators(serve(path).proto.graph)
        assert (counts["RMSNormalization"], counts["ReduceMean"]) == (fused, 4 - fused)
        assert_serves(Served(path), model, torch.randn(5, 4, 4), tolerance=1e-5)


def test_the_manual_quotes_the_example_whole():
    assert (ROOT / "examples/plugins/fuse_rms_norm.cpp").read_text() in (ROOT / "docs/rewrites.md").read_text()
