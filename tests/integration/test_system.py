"""The scheduling examples under the real programs, from Debian's packages. `./dev test-system` runs these."""

import getpass
import json
import os
import re
import secrets
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import torch
import torchkiln
from harness import IMAGE, KILN, ROOT, assert_agrees, load, save, wait_for

pytestmark = pytest.mark.system

EXAMPLES = ROOT / "examples/scheduling"

SLURM_CONF = """
ClusterName=kiln
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
RequeueExit=75
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes={host} Default=YES
"""


def output_of(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture
def slurm(monkeypatch):
    """A cluster of one node, on loopback. Gives the node's daemon."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        home.chmod(0o755)
        host = socket.gethostname().split(".")[0]
        (home / "slurm.conf").write_text(
            SLURM_CONF.format(host=host, ports=free_ports(2), user=getpass.getuser(), home=home)
        )
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        (home / "munge.key").chmod(0o400)
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        monkeypatch.setenv("PATH", f"{KILN.parent}:{os.environ['PATH']}:/usr/sbin")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Without a task plugin, Slurm binds no task to its CPU.

        def daemon(*command):
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.terminate)
            return process

        files = (f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "log", "seed"))
        daemon("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists)
        daemon("slurmctld", "-D")
        node = daemon("slurmd", "-D")
        wait_for(lambda: subprocess.run(["sinfo", "-ho%t"], capture_output=True).stdout.strip() == b"idle")
        stack.callback(subprocess.run, ["scancel", "--partition=all"])
        yield node


def kiln_processes(name, folder):
    """Those that run in this test's folder."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == name and process.cwd() == str(folder):
                yield process


def submit(shards, reports):
    output_of(
        EXAMPLES / "slurm-sweep.sh", str(shards), reports, EXAMPLES / "sweep.toml", "--set=root=.", "--state-dir=state"
    )


def merged(reports):
    wait_for(lambda: not output_of("squeue", "-h"), seconds=900)
    return json.loads(Path(reports, "sweep.json").read_text())


def exports_in(reports):
    return Counter(
        re.findall(r"(?m)^exported/(\w+)\.pt: torchscript", "".join(map(Path.read_text, Path(reports).glob("*.log"))))
    )


def test_a_sweep_of_resnets_on_slurm(kiln, slurm, record_property):
    from torchvision.models import resnet18

    def trained(run):
        model.fc.bias.data.fill_(run)
        return model

    model = resnet18().eval()
    torchkiln.capture(model, torch.randn(2, 3, 224, 224), "model.pt2")
    for run in range(100):
        Path(f"runs/{run}").mkdir(parents=True)
        torch.save(trained(run).state_dict(), f"runs/{run}/best.pth")

    submit(4, "first")
    wait_for(lambda: sum(exports_in("first").values()) >= 10)
    # The task dies in the middle of a job, as on a node that fails, and Slurm puts it back in the queue.
    victim = next(kiln_processes("kiln", kiln.folder))
    task = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**victim.environ())
    log = Path("first", task.replace("_", "-") + ".log")
    wait_for(lambda: re.search(r"(set-mode: done|weights from).*\n\Z", log.read_text()))
    victim.children()[0].suspend()
    output_of("scontrol", "requeue", task)
    with suppress(psutil.NoSuchProcess):
        victim.send_signal(signal.SIGKILL)

    report = merged("first")
    outcomes = Counter(job["status"] for job in report["jobs"])
    assert (report["status"], outcomes.total(), outcomes["up-to-date"] > 0) == ("ok", 100, True)
    assert exports_in("first") == Counter(map(str, range(100)))
    assert sorted(os.listdir("exported")) == sorted(f"{run}.pt" for run in range(100))
    for run in (0, 57, 99):
        assert_agrees(torch.jit.load(f"exported/{run}.pt"), trained(run), torch.randn(3, 3, 224, 224))
    seconds = sorted(job["seconds"] for job in report["jobs"] if job["status"] == "ok")
    record_property("seconds per job", seconds[len(seconds) // 2])

    submit(4, "second")
    assert (merged("second")["status"], exports_in("second")) == ("up-to-date", Counter())

    # One task takes all of them, so that one worker lives through the hundred.
    os.rename("state", "earlier state")
    submit(1, "third")
    peaks = Counter()
    while not Path("third/sweep.json").exists():
        for worker in kiln_processes("kiln-worker", kiln.folder):
            with suppress(psutil.Error):
                decade = exports_in("third").total() // 10
                peaks[decade] = max(peaks[decade], worker.memory_info().rss >> 20)
        time.sleep(0.02)
    record_property("peak MiB in each ten jobs", [peaks[decade] for decade in range(10)])
    assert 0 < peaks[9] < 1.1 * peaks[1]


def test_promtool_accepts_the_metrics_and_the_alerts(kiln, net):
    stages = load(), save("${matrix.name}.pt")
    kiln.run(
        *stages,
        name='a "b"\n',
        matrix={"name": ["c\\d", "e"]},
        input=IMAGE,
        flags=["--metrics=kiln.prom", "--shard=0/1"],
    )
    with open("kiln.prom") as metrics:
        checked = subprocess.run(["promtool", "check", "metrics"], stdin=metrics, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert "3 rules found" in output_of("promtool", "check", "rules", EXAMPLES / "alerts.yml")
    assert all(
        f"\n{name}{{" in Path("kiln.prom").read_text()
        for name in re.findall(r"kiln_\w+", (EXAMPLES / "alerts.yml").read_text())
    )


def test_systemd_accepts_the_units():
    for name in ("kiln-export.service", "kiln-export.timer"):
        Path(name).write_text((EXAMPLES / name).read_text().replace("/usr/local/bin/kiln", str(KILN)))
    assert output_of("systemd-analyze", "verify", "./kiln-export.service", "./kiln-export.timer") == ""


@pytest.mark.parametrize("name", ["kiln-export.service", "crontab"])
def test_kiln_accepts_the_flags_of_the_timers(kiln, name):
    command = re.search("/usr/local/bin/kiln (.*)", (EXAMPLES / name).read_text().replace("\\\n", ""))[1]
    here = [re.sub(r"/(etc|srv|var)/", r"./\1/", word) for word in shlex.split(command)]
    assert "toml: No such file" in kiln.call(*here).stderr


def test_slurm_from_bucket_to_bucket(kiln, net, slurm, bucket):
    torchkiln.capture(net, torch.randn(2, 3, 6, 6), "model.pt2")
    bucket.put("model.pt2", "model.pt2")
    for run in "abc":
        bucket.put(f"runs/{run}/best.pth", "best.pth")
    flags = [EXAMPLES / "sweep.toml", f"--set=root={bucket / ''}", "--state-dir", bucket / "state"]
    command = [EXAMPLES / "slurm-sweep.sh", "2", bucket / "reports", *flags]
    subprocess.run(command, env={**os.environ, **bucket.environment}, check=True)
    wait_for(lambda: "sweep.json" in bucket.keys("reports/"), seconds=180)
    assert json.loads(bucket.read("reports/sweep.json"))["status"] == "ok"
    assert bucket.keys("exported/") == ["a.pt", "b.pt", "c.pt"]
    assert_agrees(torch.jit.load(bucket.get("exported/b.pt")), net, torch.randn(3, 3, 6, 6))
