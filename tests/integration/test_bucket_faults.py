"""Stores that fail, runs that die, and runs that overlap: nothing is lost, and nothing half-written is visible."""

import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import safetensors.torch
from buckets import failure, free_port
from harness import KILN, assert_same_weights, capture, load, save, stage, tensor_input
from torch import nn

WIDE = [tensor_input("input", "batch", 1500)]


@pytest.fixture
def weights(bucket):
    """Two checkpoints, each large enough to move in parts."""
    capture(nn.Linear(1500, 1500).eval(), (), "scripted")
    made = {name: nn.Linear(1500, 1500).state_dict() for name in ("old", "new")}
    for name, state in made.items():
        safetensors.torch.save_file(state, name)
        bucket.put(name, name)
    return made


def export(bucket, source, path="out/m.safetensors", **options):
    translation = [stage("onnx", external_data=True)] if path.endswith("onnx") else []
    return load(checkpoint=bucket / source), *translation, save(bucket / path, **options)


def start(kiln, *stages, overlaps=True, **top):
    Path(kiln.write(*stages, input=WIDE, **top)).rename("first.toml")
    environment = {**kiln.environment, "TMPDIR": tempfile.mkdtemp(dir="..") if overlaps else "scratch"}
    return subprocess.Popen([KILN, "run", "first.toml"], env=environment, stderr=subprocess.PIPE, text=True)


def assert_published(bucket, expected, key="out/m.safetensors"):
    assert_same_weights(safetensors.torch.load(bucket.read(key)), expected)


def flipped(data):
    return bytes([data[0] ^ 1]) + data[1:]


def test_passing_faults_are_retried(kiln, bucket, weights):
    turns = itertools.count()

    def meddle(request, forward):
        turn = next(turns) % 5
        if turn == 3:
            forward()  # The store acts, and its answer is lost.
        return failure(503, "SlowDown") if turn == 1 else None if turn == 3 else forward()

    bucket.proxy.meddle = meddle
    kiln.run(*export(bucket, "new", versioned=True))
    assert bucket.keys("out/") == ["1/m.safetensors"]
    assert_published(bucket, weights["new"], "out/1/m.safetensors")


@pytest.mark.parametrize("name", ["m.safetensors", ".json"])
def test_a_lost_answer_to_a_conditional_write_is_no_conflict(kiln, bucket, weights, name):
    turns = itertools.count()

    def meddle(request, forward):
        answer = forward()
        return None if request.commits(name) and next(turns) == 0 else answer

    bucket.proxy.meddle = meddle
    kiln.run(*export(bucket, "new", versioned=True))
    assert next(turns) == 2
    assert bucket.keys("out/") == ["1/m.safetensors"]


def test_a_store_that_is_down_or_throttling(kiln, bucket, weights):
    kiln.run(*export(bucket, "old"))
    kiln.environment["AWS_MAX_ATTEMPTS"] = "2"
    down = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    for source in ("old", "new"):
        kiln.refuse(*export(bucket, source), env=down, status=75, saying="is unavailable")
    variables = {"from": {"glob": bucket / "n*", "pick": "last"}}
    kiln.refuse(load(checkpoint="${from}"), vars=variables, env=down, status=75)

    for is_throttled in (lambda request: request.is_download, lambda request: request.query.get("partNumber") == ["2"]):
        bucket.proxy.meddle = lambda request, forward, hits=is_throttled: (
            failure(503, "SlowDown") if hits(request) else forward()
        )
        kiln.refuse(*export(bucket, "new"), status=75, saying="SlowDown")
    assert bucket.unfinished_uploads("out/m.safetensors") == []
    assert_published(bucket, weights["old"])


def put_in_parts(bucket, key, sizes, **checksum):
    client = bucket.server.client(request_checksum_calculation="when_required")
    place = {"Bucket": bucket.name, "Key": key}
    place["UploadId"] = client.create_multipart_upload(**place, **checksum)["UploadId"]
    data, parts = Path(key).read_bytes(), []
    for number, (first, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes), len(data)]), 1):
        sent = client.upload_part(**place, PartNumber=number, Body=data[first:end], **checksum)
        parts.append({"PartNumber": number, **{k: v for k, v in sent.items() if k in ("ETag", "ChecksumCRC32")}})
    client.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})


@pytest.mark.parametrize("upload", ["crc", "sha256", "md5", "md5 of parts", "crc of parts", "kiln"])
def test_a_damaged_download_is_noticed(kiln, bucket, weights, upload):
    source = "new"
    if upload == "sha256":
        bucket.put("new", "new", ChecksumAlgorithm="SHA256")
    if upload == "md5":
        client = bucket.server.client(request_checksum_calculation="when_required")
        client.put_object(Bucket=bucket.name, Key="new", Body=Path("new").read_bytes())
    if upload.endswith("parts"):
        put_in_parts(bucket, "new", [6 << 20], **({"ChecksumAlgorithm": "CRC32"} if "crc" in upload else {}))
    if upload == "kiln":
        kiln.run(*export(bucket, "new", source := "own.safetensors"))

    def meddle(request, forward):
        answer = forward()
        if request.is_download and not request.headers["range"].startswith("bytes=0-"):
            answer.body = flipped(answer.body)
        return answer

    bucket.proxy.meddle = meddle
    kiln.refuse(*export(bucket, source), status=75, saying="arrived damaged")
    bucket.proxy.behave()
    kiln.run(*export(bucket, source))
    assert_published(bucket, weights["new"])


def test_parts_of_different_sizes(kiln, bucket):
    capture(nn.Linear(1800, 1800).eval(), (), "scripted")
    safetensors.torch.save_file(state := nn.Linear(1800, 1800).state_dict(), "new")
    put_in_parts(bucket, "new", [5 << 20, 6 << 20])
    kiln.run(*export(bucket, "new"))
    assert_published(bucket, state)


def test_a_damaged_upload_is_refused(kiln, bucket, weights):
    def meddle(request, forward):
        if request.method == "PUT":
            assert "x-amz-checksum-crc32c" in request.headers
            request.body = flipped(request.body)
        return forward()

    bucket.proxy.meddle = meddle
    kiln.refuse(*export(bucket, "new"), env={"AWS_MAX_ATTEMPTS": "1"}, status=75)
    assert (bucket.keys("out/"), bucket.unfinished_uploads("out/m.safetensors")) == ([], [])


@pytest.mark.parametrize("moment", ["download", "upload"])
def test_an_object_that_changes_during_the_run(kiln, bucket, weights, moment):
    def meddle(request, forward):
        if request.is_download if moment == "download" else "uploads" in request.query:
            bucket.put("old", "new")
        return forward()

    bucket.proxy.meddle = meddle
    kiln.refuse(*export(bucket, "old"), status=75, saying=(bucket / "old") + " changed during the run")
    assert bucket.keys("out/") == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("path", ["out/m.safetensors", "out/m.onnx"])
@pytest.mark.parametrize("versioned", [False, True])
def test_a_run_that_dies_in_mid_upload(kiln, bucket, weights, how, path, versioned):
    kiln.run(*export(bucket, "old", path, versioned=versioned), input=WIDE)
    before = {key: bucket.read("out/" + key) for key in bucket.keys("out/")}
    arrived, released = bucket.proxy.hold(lambda request: request.query.get("partNumber") == ["2"])
    with start(kiln, *export(bucket, "new", path, versioned=versioned), overlaps=False) as dying:
        assert arrived.wait(60)
        key = next(request.key for request in reversed(bucket.proxy.requests) if "partNumber" in request.query)
        dying.send_signal(how)
    released.set()
    assert {key: bucket.read("out/" + key) for key in bucket.keys("out/")} == before
    if how == signal.SIGTERM:
        assert (bucket.unfinished_uploads(key), list(Path("scratch").iterdir())) == ([], [])

    report = kiln.run(*export(bucket, "new", path, versioned=versioned), input=WIDE).report
    published = bucket.read(report["artifacts"][0]["path"].removeprefix(bucket / ""))
    assert (published in before.values(), bucket.unfinished_uploads(key)) == (False, [])


@pytest.mark.parametrize(
    ("path", "versioned", "is_held"),
    [
        ("out/m.safetensors", False, lambda request: request.commits("m.safetensors")),
        ("out/m.onnx", False, lambda request: request.commits("m.onnx")),
        ("out/m.safetensors", False, lambda request: request.is_download),
        ("out/m.safetensors", True, lambda request: request.commits("m.safetensors")),
        ("out/m.safetensors", True, lambda request: request.commits(".json")),
        ("out/m.onnx", True, lambda request: request.is_download),
        ("out/m.onnx", True, lambda request: request.commits(".data")),
    ],
)
def test_the_older_of_two_runs_never_wins(kiln, bucket, weights, path, versioned, is_held):
    arrived, released = bucket.proxy.hold(is_held)
    with start(kiln, *export(bucket, "old", path, versioned=versioned)) as older:
        assert arrived.wait(60)
        kiln.run(*export(bucket, "new", path, versioned=versioned), input=WIDE)
        newer = {key: bucket.read("out/" + key) for key in bucket.keys("out/")}
        released.set()
        assert (older.wait(), "another run" in older.stderr.read()) == (75, True)
    assert {key: bucket.read("out/" + key) for key in newer} == newer
    assert not versioned or bucket.keys("out/") == sorted(newer)


def test_a_run_that_stalls_between_its_pick_and_its_start(kiln, bucket, weights):
    bucket.put("run/step-1", "old")
    top = {"vars": {"from": {"glob": bucket / "run/step-*", "pick": "last"}}}
    stages = load(checkpoint="${from}"), save(bucket / "out/m.safetensors")
    arrived, released = bucket.proxy.hold(lambda request: request.key == "run/step-1")
    with start(kiln, *stages, **top) as older:
        assert arrived.wait(60)
        bucket.put("run/step-2", "new")
        kiln.run(*stages, **top)
        released.set()
        assert older.wait() == 75
    assert_published(bucket, weights["new"])
