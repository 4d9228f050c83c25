"""Measures how many classes survive each amount of drift in pretrained models. The default bound rests on that.

It compresses in eager PyTorch, and compares on 64 sentences or on 64 crops of two photographs.
"""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterator

import timm
import torch
import transformers
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn.utils import prune

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = "The film|Our dinner|This old phone|Her second novel|The hotel room|My commute|The lecture|That plan"
VERDICTS = (
    "was a delight|left me cold|is neither good nor bad|could have been much worse|takes two hours|"
    "surprised everyone who tried it|is not what I had hoped for|works, mostly"
)

Logits = Callable[[nn.Module], Tensor]


def distilbert() -> tuple[nn.Module, Logits]:
    sentences = [f"{a} {b}." for a, b in itertools.product(SUBJECTS.split("|"), VERDICTS.split("|"))]
    batch = transformers.AutoTokenizer.from_pretrained(SST2)(sentences, padding=True, return_tensors="pt")
    return transformers.AutoModelForSequenceClassification.from_pretrained(SST2), lambda model: model(**batch).logits


def resnet18() -> tuple[nn.Module, Logits]:
    photographs = torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2) / 255
    corners = itertools.product(range(0, 200, 50), range(0, 400, 50))
    crops = torch.cat([photographs[:, :, top : top + 224, left : left + 224] for top, left in corners])
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), lambda model: model((crops - 0.45) / 0.225)


def compressions(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    yield "int8", torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    for amount in (0.2, 0.4, 0.5, 0.6, 0.7):
        pruned = copy.deepcopy(model)
        for layer in pruned.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                prune.l1_unstructured(layer, "weight", amount)
        yield f"{amount:.0%} pruned", pruned


@torch.no_grad()
def main() -> None:
    warnings.simplefilter("ignore")
    print("| model | compression | drift | same class |\n| --- | --- | --- | --- |")
    for build in (distilbert, resnet18):
        model, logits_of = build()
        wanted = logits_of(model)
        for name, compressed in compressions(model):
            got = logits_of(compressed)
            pairs = [(got, wanted), (got - got.mean(1, keepdim=True), wanted - wanted.mean(1, keepdim=True))]
            same = float((got.argmax(1) == wanted.argmax(1)).float().mean())
            is_hidden = same < 1 and pairs[1][1].norm() < wanted.norm() / 2
            drift = max(float((a - b).norm() / b.norm()) for a, b in pairs[: 2 if is_hidden else 1])
            print(f"| {build.__name__} | {name} | {drift:.2f} | {same:.0%} |", flush=True)


if __name__ == "__main__":
    main()
