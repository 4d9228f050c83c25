"""Fuzzes each parser from its seeds and from the corpus of earlier runs, one to a core."""

import argparse
import logging
import os
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

from seeds import ROOT, SEEDS

BUILD = ROOT / "build-sanitize"


def plant(parser):
    folder = BUILD / "fuzz" / parser
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "work" / "runs").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[parser]()):
        (folder / "corpus" / f"seed-{index}").write_bytes(seed)
    return folder


def fuzz(folder, minutes):
    # A parser may copy 1 GiB out of any file, so only more than that is a finding.
    bounds = [f"-max_total_time={minutes * 60:.0f}", "-timeout=30", "-malloc_limit_mb=1100", "-rss_limit_mb=6000"]
    command = [BUILD / "bin" / "kiln_fuzzer", f"--parser={folder.name}", *bounds, f"-artifact_prefix={folder}/"]
    with open(folder / "log", "w") as log:
        status = subprocess.run(
            [*command, "-print_final_stats=1", "-print_funcs=0", folder / "corpus"],
            cwd=folder / "work",
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            stderr=log,
        ).returncode
    runs = re.findall(r"number_of_executed_units: (\d+)", (folder / "log").read_text(errors="replace")) or ["0"]
    verdict = "no finding" if status == 0 else f"a finding: see {folder / 'log'}"
    print(f"{folder.name:12} {int(runs[-1]):>12,} executions, {verdict}", flush=True)
    return status == 0


def main():
    command_line = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    command_line.add_argument("parsers", nargs="*", metavar="PARSER", help=", ".join(SEEDS))
    command_line.add_argument("--minutes", type=float, default=10)
    arguments = command_line.parse_args()
    if unknown := set(arguments.parsers) - set(SEEDS):
        command_line.error(f"there is no parser {min(unknown)}; choose from {', '.join(SEEDS)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folders = [plant(parser) for parser in arguments.parsers or SEEDS]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda folder: fuzz(folder, arguments.minutes), folders))) else 1


if __name__ == "__main__":
    sys.exit(main())
