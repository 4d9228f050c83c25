"""Times kiln beside the export script and other exporters, and prints the tables of docs/performance.md."""

import argparse
import statistics
import subprocess
from pathlib import Path

from jobs import BUILD, HERE, STAGES, artifact, kiln, prepared, script
from timing import Command, Cost, medians

MODELS = ["ResNet-50", "BERT-base"]
OTHERS = ["swap", "dynamo", "Optimum", "Olive"]
FIRST, NEXT = "the first export", "the next checkpoint"
RATIOS = "{:.1f} | {:.1f} | {:.2f}"


def environment(name: str) -> Path:
    return Path(subprocess.check_output([BUILD.parent / "dev", "env", name], text=True).strip())


def floor(job: str, proof: str) -> Command:
    """Verification runs the source and the artifact at both sizes, and so the approximated model, if there is one."""
    written = f"kept/{Path(artifact(job)).name}"
    models = ["model.pt", written] if job in ("trace", "onnx") else ["model.pt", written, written]
    return [BUILD / "benchmarks" / "floor", proof, "checkpoint.pth", "peer.pth", "calls.pt", *models]


def contenders(model: str, job: str, folder: Path, has_others: bool) -> dict[str, Command]:
    # The second has other weights, and nothing on record but the proof that the first has left.
    commands: dict[str, Command] = {
        FIRST: [*kiln(folder, job), "--force"],
        NEXT: [*kiln(folder, job), "--set=checkpoint=next.pth"],
    }
    commands["script"] = script(model, job)
    subprocess.run([*commands[FIRST], "-q"], check=True, stdout=subprocess.DEVNULL)
    (folder / artifact(job)).replace(folder / "kept" / Path(artifact(job)).name)
    commands |= {f"floor of {FIRST}": floor(job, "full"), f"floor of {NEXT}": floor(job, "short")}
    if has_others and job == "trace":
        commands["swap"] = script(model, "swap")
    if has_others and job == "onnx":
        python = environment("peers") / "bin" / "python"
        commands["dynamo"] = script(model, "dynamo", python)
        commands["Olive"] = [environment("olive") / "bin" / "python", "-Wignore", HERE / "with_olive.py", model]
        if model == "BERT-base":
            commands["Optimum"] = [python, HERE / "with_optimum.py", "optimum"]
    return commands


def up_to_date(folder: Path) -> str:
    """Beside xxHash's own program, on the sources, the artifact and kiln's binaries."""
    command = kiln(folder, "trace")
    subprocess.run([*command, "-q"], check=True, stdout=subprocess.DEVNULL)
    binaries = [*BUILD.glob("lib/*.so"), *BUILD.glob("lib/kiln/plugins/*.so"), BUILD / "lib/kiln/kiln-worker"]
    files: Command = ["model.pt", "checkpoint.pth", "batch.pt", artifact("trace"), *binaries]
    commands: dict[str, Command] = {"kiln": command, "hash": [environment("cpp") / "bin" / "xxh128sum", *files]}
    run, hashing = (cost.seconds for cost in medians(commands, folder, 9, keeps_files=True).values())
    return f"{run:.3f} s, against {hashing:.3f} s to hash its files: {run / hashing:.2f} times"


def print_ratios(cases: dict[str, dict[str, Cost]], export: str) -> None:
    print(f"| {export} | kiln | script | speed | speed of the floor | memory |\n" + "| --- " * 6 + "|")
    ratios = []
    for case, costs in cases.items():
        ours, theirs, least = costs[export], costs["script"], costs[f"floor of {export}"]
        ratios.append(
            (theirs.seconds / ours.seconds, theirs.seconds / least.seconds, ours.mebibytes / theirs.mebibytes)
        )
        print(f"| {case} | {ours} | {theirs} | {RATIOS.format(*ratios[-1])} |")
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | {RATIOS.format(*means)} |\n")


def print_tables(cases: dict[str, dict[str, Cost]]) -> None:
    for export in (FIRST, NEXT):
        print_ratios(cases, export)
    print("| case | exporter | cost | kiln's speed | kiln's memory |\n" + "| --- " * 5 + "|")
    for case, costs in cases.items():
        for name in [name for name in OTHERS if name in costs]:
            ours, theirs = costs[FIRST], costs[name]
            ratios = f"{theirs.seconds / ours.seconds:.1f} | {ours.mebibytes / theirs.mebibytes:.2f}"
            print(f"| {case} | {name} | {theirs} | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--script-only", action="store_true", help="leave the other exporters out")
    options = parser.parse_args()
    cases = {}
    for model in MODELS:
        with prepared(model) as folder:
            (folder / "kept").mkdir()
            for job in STAGES:
                commands = contenders(model, job, folder, not options.script_only)
                cases[f"{model} {job}"] = medians(commands, folder, options.runs)
            print(f"{model}, up to date: {up_to_date(folder)}", flush=True)
    print_tables(cases)


if __name__ == "__main__":
    main()
