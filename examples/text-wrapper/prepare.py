"""Writes what pipeline.toml reads into a folder: the architecture, the two wrappers and a checkpoint."""

import sys
from pathlib import Path

import torch
import torchkiln
from encoders import WORDS, PairModel, build
from wrappers import OneInput, TextEncoder, TextPairs, TwoInputs

work = Path(sys.argv[1])
torch.manual_seed(0)
axes = {"tokens1": {0: "batch", 1: "length1"}, "tokens2": {0: "batch", 1: "length2"}}
torchkiln.capture(*build(), work / "pair.pt", dynamic=axes)
torch.jit.script(TextEncoder(WORDS, OneInput())).save(work / "encoder-wrapper.pt")
torch.jit.script(TextPairs(WORDS, TwoInputs())).save(work / "pair-wrapper.pt")
torch.save({"model_state": PairModel().state_dict()}, work / "checkpoint.pt")  # Stands in for the training.
