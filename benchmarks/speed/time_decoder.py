"""Loads a decoder's folder, and times its steps in a session of ONNX Runtime and in onnxruntime-genai."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

CONTEXTS = 64, 512
STEPS = 32


def rate_of(step: Callable[[], object]) -> float:
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1 / statistics.median(times)


def steps_of_session(session: Any, context: int) -> Callable[[], None]:
    pasts = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]
    sizes = next(each.shape for each in session.get_outputs() if each.name == "present.0.key")
    width = sizes[3] if isinstance(sizes[3], int) else 64  # The builder leaves it open.
    feeds = {each.name: np.zeros((1, each.shape[1], 0, width), "float32") for each in pasts}
    outputs = ["logits", *(each.name.replace("past_key_values", "present") for each in pasts)]
    names = {each.name for each in session.get_inputs()}

    def step(count: int = 1) -> None:
        total = feeds[pasts[0].name].shape[2] + count
        positions = np.arange(total - count, total)[None]
        given = {
            "input_ids": positions + 100,
            "position_ids": positions,
            "attention_mask": np.ones((1, total), "int64"),
        }
        _, *presents = session.run(outputs, {**feeds, **{name: given[name] for name in given.keys() & names}})
        feeds.update(zip((each.name for each in pasts), presents, strict=True))

    step(context)
    return step


def steps_of_genai(model: Any, context: int) -> Callable[[], None]:
    import onnxruntime_genai as genai

    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=context + 2 * STEPS, min_length=context + 2 * STEPS, do_sample=False)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.arange(context) + 100)
    step: Callable[[], None] = generator.generate_next_token
    return step


def main(folder: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    print(f"Seconds to load a session: {time.perf_counter() - start}")
    # `getrusage` would count the parent's peak too.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"MiB at the peak of that: {int(peak) / 1024}")
    for context in CONTEXTS:
        print(f"Tokens a second after {context}, in that session: {rate_of(steps_of_session(session, context))}")
    del session
    if (folder / "genai_config.json").exists():
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        config.overlay('{"model": {"decoder": {"session_options": {"intra_op_num_threads": 2}}}}')
        model = genai.Model(config)
        for context in CONTEXTS:
            print(f"Tokens a second after {context}, in onnxruntime-genai: {rate_of(steps_of_genai(model, context))}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
