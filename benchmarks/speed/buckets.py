"""Times an export from bucket to bucket, beside copying down with rclone, exporting on the disk, and copying up."""

import argparse
import os
import runpy
import shlex
from pathlib import Path

from jobs import BUILD, kiln, prepared
from timing import Command, measure, medians

SOURCES = ["model.pt", "checkpoint.pth"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    buckets = runpy.run_path(str(BUILD.parent / "tests/integration/buckets.py"))
    with prepared("2-GB") as folder, buckets["running_server"](folder) as server:
        os.environ.update(server.environment(), TMPDIR=str(folder))
        remote = {"TYPE": "s3", "PROVIDER": "Minio", "ENV_AUTH": "true", "ENDPOINT": os.environ["AWS_ENDPOINT_URL"]}
        os.environ.update({f"RCLONE_CONFIG_STORE_{name}": value for name, value in remote.items()})
        os.environ.pop("AWS_CA_BUNDLE", None)
        client = server.client()
        client.create_bucket(Bucket="bench")
        for name in SOURCES:
            client.upload_file(folder / name, "bench", f"in/{name}")

        local: Command = [*kiln(folder, "trace"), "--force"]
        text = (folder / "trace.toml").read_text().replace('"out/', '"s3://bench/out/')
        for name in SOURCES:
            text = text.replace(f'"{name}"', f'"s3://bench/in/{name}"')
        Path(folder / "remote.toml").write_text(text)
        rclone = f"{shlex.quote(str(buckets['tool']('rclone')))} copy --ignore-times"
        # Like the run from the bucket, it starts on an empty disk and leaves that empty.
        steps = [
            f"mkdir job && cp trace.toml batch.pt job && {rclone} store:bench/in job",
            f"{shlex.quote(str(BUILD / 'bin/kiln'))} run job/trace.toml",
            f"{rclone} job/out store:bench/copied && rm -r job",
        ]
        commands: dict[str, Command] = {
            "From bucket to bucket": [BUILD / "bin/kiln", "run", "remote.toml", "--force"],
            "rclone down, kiln, rclone up": ["sh", "-c", " && ".join(steps)],
        }
        # A run gains by the pages that the one before it has just freed, so these two only follow each other.
        measure(commands["rclone down, kiln, rclone up"], folder, keeps_files=False)
        costs = medians(commands, folder, runs) | medians({"The export on the disk alone": local}, folder, runs)
        print("| way | cost |\n| --- | --- |")
        for way, cost in costs.items():
            print(f"| {way} | {cost} |")


if __name__ == "__main__":
    main()
