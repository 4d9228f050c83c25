"""Measures the size, the error on held-out data and the speed of compressed models, beside those of the peers."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from compare import environment
from compress_with_peers import HAS_VNNI
from generation import DECODER, FOLDERS, by_builder, by_kiln, prepare, print_medians
from jobs import BUILD, HERE
from onnxruntime import quantization
from samples import SENTENCES, crops
from score_decoder import divergences

ENCODERS = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
]
VIT = "google/vit-base-patch16-224"
RESNET = "resnet18.a1_in1k"
Feeds = Mapping[str, Any]


def megabytes(file: Path) -> float:
    return sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*")) / 1e6


def print_files(title: str, files: Mapping[str, Path], batches: Sequence[Feeds], rounds: int) -> None:
    """The first file is the one in float. The files take turns on the first batch."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in files.items()}

    def output(session: Any, batch: Feeds) -> Any:
        values = session.run(None, {each.name: batch[each.name] for each in session.get_inputs()})[0]
        return values[batch["attention_mask"] > 0] if values.ndim == 3 else values

    outputs = {name: np.concatenate([output(each, batch) for batch in batches]) for name, each in sessions.items()}
    times: dict[str, list[float]] = {name: [] for name in files}
    for _ in range(rounds):
        for name, session in sessions.items():
            start = time.perf_counter()
            output(session, batches[0])
            times[name].append(time.perf_counter() - start)
    exact = next(iter(outputs.values()))
    print(f"\n| {title} | MB | error | same class | ms |\n| --- | --- | --- | --- | --- |")
    for name, values in outputs.items():
        error = np.linalg.norm(values - exact) / np.linalg.norm(exact)
        same, milliseconds = (values.argmax(1) == exact.argmax(1)).mean(), 1000 * statistics.median(times[name])
        print(f"| {name} | {megabytes(files[name]):.1f} | {error:.3f} | {same:.1%} | {milliseconds:.1f} |", flush=True)


def by_peer(tool: str, file: Path, *arguments: object) -> Path:
    if not file.exists():
        python = environment("peers") / "bin/python"
        subprocess.run([python, HERE / "compress_with_peers.py", tool, file, *map(str, arguments)], check=True)
    return file


def by_pipeline(name: str, capture: Path, stages: str) -> Path:
    pipeline = FOLDERS / f"{name}.toml"
    pipeline.write_text(
        f'stage = [{{ use = "load-checkpoint", model = "{capture}" }}, {stages}, {{ use = "onnx" }},'
        f' {{ use = "save", path = "{name}.onnx", max_error = 9 }}]'
    )
    subprocess.run([BUILD / "bin/kiln", "run", pipeline, "-q"], check=True, stdout=subprocess.DEVNULL)
    return FOLDERS / f"{name}.onnx"


def decoders(models: Sequence[str], rounds: int) -> None:
    for model in models or [DECODER]:
        folders = {f"kiln {flag}": by_kiln(model, flag) for flag in ("--int4", "--int8")}
        folders["the builder's int4"] = by_builder(model, "int4")
        print_medians(model, environment("genai") / "bin/python", "time_decoder.py", folders, rounds // 4)
        print("| MB |", *(f"{megabytes(each / 'model.onnx'):.1f} |" for each in folders.values()))
        print("| KL |", *(f"{each:.4f} |" for each in divergences(model, list(folders.values()))))


def encoders(models: Sequence[str], rounds: int) -> None:
    for model in models or ENCODERS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        batches = [tokenizer(SENTENCES[at : at + 8], padding=True, return_tensors="np") for at in range(0, 32, 8)]
        in_float, theirs = by_kiln(model) / "model.onnx", FOLDERS / f"dynamic-{Path(model).name}.onnx"
        quantization.quantize_dynamic(in_float, theirs, reduce_range=not HAS_VNNI)
        files = {"float": in_float, "kiln": by_kiln(model, "--int8") / "model.onnx", "`quantize_dynamic`": theirs}
        print_files(model, files, batches, 2 * rounds)


def vit(_: Sequence[str], rounds: int) -> None:
    images = crops(48, seed=0, mean=[0.5], deviation=[0.5])
    np.savez(data := FOLDERS / "vit.npz", pixel_values=images[:16])
    in_float, static = by_kiln(VIT), f'use = "quantize", mode = "static", calibration = "{data}"'
    capture = Path(f"{in_float}.kiln/architecture.pt")
    files = {
        "float": in_float / "model.onnx",
        "kiln": by_pipeline("vit-static", capture, f"{{ {static} }}"),
        "kiln, `smooth = false`": by_pipeline("vit-rough", capture, f"{{ {static}, smooth = false }}"),
        "NNCF": by_peer("nncf", FOLDERS / "vit-nncf.onnx", in_float / "model.onnx", data),
    }
    print_files(VIT, files, [{"pixel_values": each} for each in np.split(images[16:], 8)], rounds // 2)


def resnet(_: Sequence[str], rounds: int) -> None:
    images = crops(256, seed=0)
    np.savez(data := FOLDERS / "resnet.npz", pixel_values=images[:128])
    in_float = by_kiln(f"timm:{RESNET}")
    pruning = '{ use = "prune", pruning_fn = "ln_structured", l_norm = 2, amount = 0.3, coupled = true, round_to = 8 }'
    files = {
        "float": in_float / "model.onnx",
        "kiln `--int8`": by_kiln(f"timm:{RESNET}", "--int8") / "model.onnx",
        "kiln `--int8 --data`": by_kiln(f"timm:{RESNET}", "--int8", f"--data={data.name}") / "model.onnx",
        "`quantize_static`": by_peer("static", FOLDERS / "resnet-static.onnx", in_float / "model.onnx", data),
        "`prune` and `shrink`": by_pipeline(
            "shrunk", Path(f"{in_float}.kiln/architecture.pt"), pruning + ', { use = "shrink" }'
        ),
        "torch-pruning": by_peer("pruning", FOLDERS / "resnet-pruned.onnx", RESNET),
    }
    print_files(RESNET, files, [{"pixel_values": each} for each in np.split(images[128:], 16)], 2 * rounds)


def main() -> None:
    parts: dict[str, Callable[[Sequence[str], int], None]] = {
        each.__name__: each for each in (decoders, encoders, vit, resnet)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="only this one")
    parser.add_argument("models", nargs="*", help="other decoders or encoders")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    prepare()
    for name in [options.part] if options.part else parts:
        parts[name](options.models, options.rounds)


if __name__ == "__main__":
    main()
