"""How far the predictions of a decoder's folder are from those of the model in float32."""

import pydoc_data.topics
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import sklearn.datasets
import torch
import transformers

TOKENS = 512


def held_out_texts() -> list[str]:
    """Prose that comes with the environment: on Python, on data sets, and a licence."""
    topics = pydoc_data.topics.topics
    described = (sklearn.datasets.load_breast_cancer, sklearn.datasets.load_digits)
    licence = Path(__file__).parents[2] / "LICENSE"
    texts = [topics["objects"], topics["execmodel"], topics["debugger"], licence.read_text()]
    return [" ".join(text.split()) for text in (*texts, *(load().DESCR[-2500:] for load in described))]


def logits_of(session: Any, ids: Any, width: int) -> torch.Tensor:
    given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    feeds = {
        each.name: given[each.name] if each.name in given else np.zeros((1, each.shape[1], 0, width), "float32")
        for each in session.get_inputs()
    }
    return torch.from_numpy(session.run(["logits"], feeds)[0])


def divergences(name: str, folders: list[Path]) -> list[float]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    width = model.config.hidden_size // model.config.num_attention_heads
    sessions = [onnxruntime.InferenceSession(folder / "model.onnx") for folder in folders]
    found: list[list[torch.Tensor]] = [[] for _ in folders]
    for text in held_out_texts():
        ids = tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS]
        with torch.no_grad():
            wanted = model(ids).logits[0].log_softmax(-1)
        for own, session in zip(found, sessions, strict=True):
            got = logits_of(session, ids.numpy(), width)[0].log_softmax(-1)
            own.append((wanted.exp() * (wanted - got)).sum(-1))
    return [torch.cat(own).mean().item() for own in found]
