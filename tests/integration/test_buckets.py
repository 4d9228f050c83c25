"""Addresses in an S3 store, wherever a pipeline has a path."""

import hashlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import peft
import pytest
import safetensors.torch
import torch
import torchkiln
import yaml
from harness import (
    IMAGE,
    KILN,
    ROOT,
    Net,
    assert_agrees,
    assert_same_weights,
    images,
    load,
    save,
    stage,
)
from onnx_harness import Served, error_of


def published_weights(bucket, key):
    return safetensors.torch.load(bucket.read(key))


def test_from_bucket_to_bucket_with_no_disk(kiln, net, bucket):
    numpy.savez("data.npz", x=images(6), labels=numpy.arange(6) % 5)
    model, checkpoint, data = (bucket.put(f"in put/ü+{name}", name) for name in ("model", "best.pth", "data.npz"))
    pipeline = kiln.write(
        load(model, checkpoint, max_age="1h"), stage("evaluate", data=data), save(bucket / "out/m.pt"), input=IMAGE
    )

    def run():
        bucket.proxy.requests.clear()
        result = kiln.call("run", pipeline, "--state-dir", bucket / "state", "--report", bucket / "report.json")
        assert result.status == 0, result.stderr
        return json.loads(bucket.read("report.json"))

    report = run()
    assert_agrees(torch.jit.load(bucket.get("out/m.pt")), net, images(3))
    assert {model, checkpoint, data} <= {source["path"] for source in report["sources"]}
    assert report["artifacts"][0]["path"] == bucket / "out/m.pt"
    assert report["artifacts"][0]["sha256"] == hashlib.sha256(bucket.read("out/m.pt")).hexdigest()
    assert (Path(".kiln").exists(), list(Path("scratch").iterdir())) == (False, [])
    assert not any(bucket.server.secret.encode() in bucket.read(key) for key in bucket.keys(""))

    again = run()
    assert (again["status"], again["artifacts"]) == ("up-to-date", report["artifacts"])
    assert {request.key.split("/")[0] for request in bucket.proxy.requests if request.is_download} == {"state"}

    bucket.client.delete_object(Bucket=bucket.name, Key="out/m.pt")
    assert run()["status"] == "ok"
    torch.save((trained := Net()).state_dict(), "best.pth")
    bucket.put("in put/ü+best.pth", "best.pth")
    assert run()["status"] == "ok"
    assert_agrees(torch.jit.load(bucket.get("out/m.pt")), trained, images(3))


def test_a_folder_of_shards_is_read_without_the_optimizer(kiln, net, bucket):
    Path("step").mkdir()
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(net.state_dict())}
    for shard in set(shards.values()):
        safetensors.torch.save_file({k: v for k, v in net.state_dict().items() if shards[k] == shard}, f"step/{shard}")
    Path("step/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    Path("step/optimizer.pt").write_text("large")
    stages = load(checkpoint=bucket.put_folder("step", "step") + "/"), save(bucket / "m.safetensors")
    kiln.run(*stages)
    assert_same_weights(published_weights(bucket, "m.safetensors"), net.state_dict())
    assert "step/optimizer.pt" not in {request.key for request in bucket.proxy.requests}
    assert kiln.run(*stages).report["status"] == "up-to-date"

    bucket.client.delete_object(Bucket=bucket.name, Key="step/model-1.safetensors")
    kiln.refuse(*stages, status=75, saying=bucket / "step/model-1.safetensors")


def test_an_adapter(kiln, net, bucket):
    adapted = peft.get_peft_model(net, peft.LoraConfig(target_modules=["head.0"], init_lora_weights=False)).eval()
    adapted.save_pretrained("lora")
    stages = load(checkpoint=bucket.put("base.pth", "best.pth"), adapter=bucket.put_folder("lora", "lora"))
    assert_agrees(kiln.export(stages, input=IMAGE), adapted, images(3))


def test_picks_and_sweeps_see_past_a_thousand_objects(kiln, net, bucket):
    def pad(number):
        bucket.client.put_object(Bucket=bucket.name, Key=f"run/checkpoint-{number}.pth", Body=b"")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pad, range(1, 1100)))
    bucket.put("run/checkpoint-9999.pth", "best.pth")  # The last by name in either order.
    for pick in ("last", "newest"):
        variables = {"from": {"glob": bucket / "run/checkpoint-*.pth", "pick": pick}}
        kiln.run(load(checkpoint="${from}"), save(bucket / f"{pick}.safetensors"), vars=variables)
        assert_same_weights(published_weights(bucket, f"{pick}.safetensors"), net.state_dict())

    for run in ("a", "b/deep"):
        bucket.put(f"runs/{run}/best.pth", "best.pth")
    bucket.proxy.requests.clear()
    stages = load(bucket.put("model", "model"), "${matrix.from}"), save(bucket / "out/${matrix.from.parent}.ckpt")
    kiln.run(*stages, matrix={"from": {"glob": bucket / "runs/**/best.pth"}})
    assert bucket.keys("out/") == ["a.ckpt", "deep.ckpt"]
    assert sum(request.is_download and request.key == "model" for request in bucket.proxy.requests) == 1


def test_a_folder_needs_versions_and_its_main_file_goes_last(kiln, net, bucket):
    Path("side").mkdir()
    for name in ("config.json", "vocab.txt"):
        Path("side", name).write_text("{}")

    def stages(**options):
        folder = save(bucket / "repo/m/served", format="folder", side_files=bucket / "side", **options)
        return load(checkpoint="best.pth"), stage("onnx", external_data=True), folder

    bucket.put_folder("side", "side")
    kiln.refuse(*stages(), input=IMAGE, status=2, saying="versioned = true")
    for flags, status in (([], "ok"), ([], "up-to-date"), (["--force"], "ok")):
        report = kiln.run(*stages(versioned=True), input=IMAGE, flags=flags).report
        assert (report["status"], report["artifacts"][0]["path"]) == (status, bucket / "repo/m/1/served")
    uploaded = [request.key for request in bucket.proxy.requests if request.commits("") and "/1/" in request.key]
    assert uploaded[-1] == "repo/m/1/served/model.onnx"
    assert sorted(uploaded) == ["repo/m/" + key for key in bucket.keys("repo/m/")]
    files = [bucket.get(key) for key in uploaded]
    assert error_of(Served(str(files[-1]))(x := images(3)), net(x)) < 1e-5


@pytest.mark.parametrize("wrong", ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "bucket"])
def test_one_message_for_a_store_that_refuses(kiln, net, bucket, wrong):
    root = "s3://absent/" if wrong == "bucket" else bucket / ""
    saying = "the bucket s3://absent does not exist" if wrong == "bucket" else "does not accept the credentials"
    stages = load(checkpoint=root + "best.pth"), save(root + "m.ckpt")
    for flags in ([], ["--report", root + "r.json"], ["--state-dir", root + "state", "--report", root + "r.json"]):
        result = kiln.refuse(*stages, env={wrong: "hunter2-hunter2"}, flags=flags, status=2, saying=saying)
        assert result.stderr.count("error") == 1, result.stderr
        assert "hunter2" not in result.stderr + json.dumps(result.report)


def test_a_password_in_an_address_is_not_shown(kiln, net, bucket):
    result = kiln.refuse(
        load(checkpoint="${env.FROM}"), env={"FROM": "s3://me:hunter2@b/k"}, status=2, saying="password"
    )
    assert "hunter2" not in result.stderr + json.dumps(result.report)


def test_mistaken_addresses(kiln, net, bucket):
    source = bucket.put("best.pth", "best.pth")
    kiln.refuse(load(checkpoint=bucket / "bset.pth"), status=2, saying="did you mean `best.pth`?")
    kiln.refuse(load(checkpoint=source), save(source, format="checkpoint"), status=2, saying="is also read")
    kiln.refuse(
        load(), save("gs://b/m.ckpt"), status=2, saying="no plugin has a store for addresses that start with gs://"
    )
    kiln.refuse(load(), save(bucket / "m.ckpt", versioned=True), status=2, saying="a prefix of their own")
    kiln.refuse(load(), save("m.ckpt"), flags=["--report", bucket / "o/"], status=2, saying="which is a folder")
    kiln.refuse(load(), plugins=[bucket / "code.so"], status=2, saying="no code from a store")
    kiln.refuse(load(checkpoint=source), flags=["--report", source], status=2, saying="would write over")
    assert (bucket.keys(), bucket.read("best.pth")) == (["best.pth"], Path("best.pth").read_bytes())


def test_a_pipeline_with_no_address_loads_no_store(kiln, net, bucket):
    pipeline = kiln.write(load(checkpoint="best.pth"), save("m.ckpt"))
    loaded = kiln.call("run", pipeline, env={"LD_DEBUG": "files"}).stderr
    assert ("libtorch" in loaded, "libaws" in loaded, bucket.proxy.requests) == (True, False, [])


@pytest.mark.xdist_group("outside")
def test_a_plugin_adds_a_scheme(kiln, net, examples):
    Path("shelf/run").mkdir(parents=True)
    Path("best.pth").rename("shelf/run/step-1.pth")
    top = {"vars": {"from": {"glob": "shelf://run/step-*", "pick": "last"}}, "plugins": [examples / "shelf.so"]}
    stages = load(checkpoint="${from}"), save("shelf://repo/m/m.safetensors", versioned=True)
    assert [kiln.run(*stages, **top).report["status"] for _ in range(2)] == ["ok", "up-to-date"]
    assert_same_weights(safetensors.torch.load_file("shelf/repo/m/1/m.safetensors"), net.state_dict())


def test_the_other_commands(kiln, net, bucket):
    torchkiln.capture(Net(), images(2), "model.pt2")
    model, checkpoint = bucket.put("model.pt2", "model.pt2"), bucket.put("best.pth", "best.pth")
    assert "conv.weight" in kiln.call("inspect", checkpoint).stdout
    Path("first.toml").write_text(kiln.call("init", model, checkpoint).stdout)
    result = kiln.call("run", bucket.put("job/kiln.toml", "first.toml").removesuffix("/kiln.toml"))
    assert result.status == 0, result.stderr
    assert_agrees(torch.jit.load(bucket.get("job/out/model.pt")), net, images(3))


def test_the_kubernetes_examples(kiln, bucket):
    def run_pod(name, **variables):
        manifest = yaml.safe_load((ROOT / "examples/scheduling" / name).read_text())
        spec = manifest["spec"].get("jobTemplate", manifest)["spec"]["template"]["spec"]
        arguments = [
            re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], argument)
            .replace("s3://models", f"s3://{bucket.name}")
            .replace("/etc/kiln", str(ROOT / "examples/scheduling"))
            for argument in spec["containers"][0]["args"]
        ]
        subprocess.run([KILN, *arguments], env=kiln.environment, check=True)

    torchkiln.capture(Net(), images(2), "model.pt2")
    torch.save((trained := Net()).state_dict(), "best.pth")
    bucket.put("model.pt2", "model.pt2")
    for key in ("run/checkpoint-1.pth", "runs/a/best.pth", "runs/b/best.pth"):
        bucket.put(key, "best.pth")
    run_pod("cronjob.yaml")
    assert bucket.keys("repository/classifier/") == ["1/model.onnx", "config.pbtxt"]
    assert error_of(Served(str(bucket.get("repository/classifier/1/model.onnx")))(x := images(3)), trained(x)) < 1e-5

    for shard in range(8):
        run_pod("indexed-job.yaml", SHARD=str(shard))
    assert bucket.keys("exported/") == ["a.pt", "b.pt"]
    merged = kiln.call("report", "merge", bucket / "reports/sweep-*.json")
    assert (merged.status, len(json.loads(merged.stdout)["artifacts"])) == (0, 2)
