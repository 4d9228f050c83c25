"""Shows how kiln's cost grows with a model's weights, with its graph, and with the number of targets."""

import argparse

from jobs import STAGES, kiln, prepared, script
from timing import Cost, medians

TENFOLD = {
    "weights": ("0.44-GB", "4.4-GB"),
    "layers of a narrow BERT": ("12-layers", "120-layers"),
    "blocks in one Sequential": ("300-blocks", "3000-blocks"),
}


def costs_of(model: str, runs: int, *selections: tuple[str, ...], peers: tuple[str, ...] = ()) -> dict[str, Cost]:
    with prepared(model) as folder:
        own = {" + ".join(jobs): [*kiln(folder, *jobs), "--force"] for jobs in selections}
        return medians({**own, **{f"script's {job}": script(model, job) for job in peers}}, folder, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    each_job = [(job,) for job in STAGES]
    print("| ten times the | job | small | large | time | memory |\n" + "| --- " * 6 + "|")
    for what, models in TENFOLD.items():
        smaller, larger = (costs_of(model, runs, *each_job, peers=("swap",)) for model in models)
        for job, small in smaller.items():
            large = larger[job]
            growth = f"{large.seconds / small.seconds:.1f} | {large.mebibytes / small.mebibytes:.1f}"
            print(f"| {what} | {job} | {small} | {large} | {growth} |", flush=True)

    jobs = ("trace", "int8", "onnx")
    *apart, together = costs_of("BERT-base", runs, *[(job,) for job in jobs], jobs).values()
    print(
        f"BERT-base to {', '.join(jobs)}: {together} in one run, {sum(each.seconds for each in apart):.2f} s in three"
    )


if __name__ == "__main__":
    main()
