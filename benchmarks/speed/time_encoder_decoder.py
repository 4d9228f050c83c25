"""Times `generate` of Optimum on a folder with an encoder and a decoder. The encoder's run counts."""

import sys
import time

import onnxruntime
import torch
import transformers
from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq

TOKENS = 48


def main(folder: str) -> None:
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    # Else the threads of one session would spin while the next one runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    hears = transformers.AutoConfig.from_pretrained(folder).model_type == "whisper"
    model = (ORTModelForSpeechSeq2Seq if hears else ORTModelForSeq2SeqLM).from_pretrained(
        folder, session_options=options
    )
    source = torch.zeros(1, 80, 3000) if hears else torch.arange(100, 164).unsqueeze(0)
    language = {"language": "en"} if hears else {}
    for _ in range(2):
        start = time.perf_counter()
        model.generate(source, min_new_tokens=TOKENS, max_new_tokens=TOKENS, num_beams=1, do_sample=False, **language)
    print(f"Tokens a second: {TOKENS / (time.perf_counter() - start)}")


if __name__ == "__main__":
    main(sys.argv[1])
