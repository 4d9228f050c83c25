import shutil
from collections import defaultdict

import pytest
import torch

pytest.register_assert_rewrite("harness", "onnx_harness", "outside")

from buckets import Bucket, Proxy, running_server  # noqa: E402
from harness import BUILD, KILN, KINDS, ROOT, Kiln, Net, capture, images  # noqa: E402
from outside import build, run, with_compiler  # noqa: E402

torch.set_num_threads(1)

# TorchScript knows operators by `id`. Once one is redefined and freed, any object at its address passes for a builtin.
OPERATORS, register = [], torch.jit._builtins._register_builtin
torch.jit._builtins._register_builtin = lambda operator, name: OPERATORS.append(operator) or register(operator, name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Where a test crosses its cases with the kinds of model, each case gets one kind in turn, and the rest are slow.

    Every kind still meets every test. A group is left whole: its cases share one run.
    """
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        values = item.callspec.params if hasattr(item, "callspec") else {}
        if "kind" in values and not any(map(item.get_closest_marker, ("slow", "xdist_group"))):
            case = tuple(id(value) for name, value in values.items() if name != "kind")
            tests[item.function][case].append(item)
    for cases in tests.values():
        for turn, kinds in enumerate(cases.values()):
            for position, item in enumerate(kinds):
                if position % len(cases) != turn % len(kinds):
                    item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def kiln(tmp_path, monkeypatch):
    """Every test works in a folder of its own, from one seed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_PROGRAM", str(KILN))
    torch.manual_seed(0)
    return Kiln(tmp_path)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def net(kiln):
    """A trained Net whose weights are in `best.pth`, beside a scripted `model` that has other weights."""
    capture(Net(), images(2), "scripted")
    trained = Net()
    torch.save(trained.state_dict(), "best.pth")
    return trained


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, kiln):
    """kiln gets its endpoint and its keys."""
    with Proxy(s3_server) as proxy:
        made = Bucket(s3_server, proxy)
        kiln.environment |= made.environment
        yield made
        proxy.shutdown()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation of the build, which has been moved since."""
    folder = tmp_path_factory.mktemp("installation")
    with_compiler("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def examples(prefix, tmp_path_factory):
    """The folder of the example plugins, built against the installation."""
    folder = tmp_path_factory.mktemp("examples")
    build(shutil.copytree(ROOT / "examples/plugins", folder / "source"), folder / "built", prefix)
    return folder / "built"


@pytest.fixture(scope="session")
def packages():
    """The folder with the wheel and the archive."""
    run(ROOT / "dev", "package")
    return ROOT / "dist"
