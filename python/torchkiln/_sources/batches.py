"""Example batches for the models of transformers, and the axes in which they vary."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from torchkiln._axes import Axes
from torchkiln._errors import usage_error

if TYPE_CHECKING:
    from torchkiln._sources.saved import Saved

# Of different lengths, so that the batch has padding.
SENTENCES = ["A kiln turns soft clay into something that lasts.", "It was good."]
# For a detector that takes any size. At its processor's, each of the capture's runs would take ten times as long.
_SMALL_IMAGE = (256, 288)


def transformers_axes(batch: Mapping[str, Any]) -> dict[str, dict[int, str]]:
    """Every input has a batch, and those that hold tokens or a waveform have a length too."""
    axes = {name: {0: "batch"} for name, value in batch.items() if isinstance(value, Tensor)}
    for name, dimensions in axes.items():
        if batch[name].dim() == 2 and (name.endswith(("_ids", "attention_mask")) or name == "input_values"):
            dimensions[1] = "decoder_sequence" if name.startswith("decoder_") else "sequence"
    return axes


def detects_objects(model: nn.Module) -> bool:
    is_detector = type(model).__name__.endswith(("ForObjectDetection", "DetrForSegmentation"))
    return is_detector and not hasattr(model.config, "text_config")


def without_cache(model: nn.Module, batch: Mapping[str, Any]) -> dict[str, Any]:
    """A decoder's cache is a Python object, which no file can return."""
    names = inspect.signature(model.forward).parameters.keys()
    has_cache = "use_cache" in names or {"past_key_values", "kwargs"} <= names
    return {**batch, **({"use_cache": False} if has_cache else {})}


class Batches:
    """One that `serves` has the inputs that the model's own processor makes, and that Optimum passes on."""

    def __init__(self, model: nn.Module, saved: "Saved", *, serves: bool) -> None:
        self._model, self._saved, self._serves = model, saved, serves
        self._config, self._name = model.config, type(model).__name__
        self._parameters = inspect.signature(model.forward).parameters
        # Its rows must have as many of them each, so none may end in one, which a longer example would repeat.
        self._counts_end_tokens = self._config.is_encoder_decoder and self._name.endswith("Classification")
        self.has_fixed_image_size = True

    def example(self) -> tuple[dict[str, Any], Axes]:
        batch = self.inputs()
        makes_own_targets = self._serves and self._name.endswith(("Classification", "QuestionAnswering"))
        if self._config.is_encoder_decoder and "decoder_input_ids" in self._parameters and not makes_own_targets:
            batch["decoder_input_ids"] = torch.randint(self._config.get_text_config(decoder=True).vocab_size, (2, 5))
        axes = transformers_axes(batch)
        if not self.has_fixed_image_size:
            axes["pixel_values"] |= {2: "height", 3: "width"}
        if "pixel_mask" in axes and not self.has_fixed_image_size:
            axes["pixel_mask"] |= {1: "height", 2: "width"}
        if self._name.endswith("MultipleChoice"):
            batch = {name: torch.stack([rows, rows.flip(0), rows], dim=1) for name, rows in batch.items()}
            axes = {name: {0: "batch", 1: "choices", 2: "sequence"} for name in batch}
        return without_cache(self._model, batch), axes

    def prose(self) -> Tensor | None:
        """The tokens of two real sentences, cut to one length."""
        if (tokenizer := self._saved.tokenizer) is None:
            return None
        rows = tokenizer([" ".join(SENTENCES), " ".join(reversed(SENTENCES))])["input_ids"]
        return torch.tensor([row[:8] for row in rows]) if min(map(len, rows)) >= 8 else None

    def inputs(self) -> dict[str, Tensor]:
        config = self._config
        if hasattr(config, "text_config") and hasattr(config, "vision_config"):
            return {**self._tokens(), **self._pixels(config.vision_config)}
        match self._model.main_input_name:
            case "input_ids":
                return self._tokens()
            case "pixel_values":
                return self._pixels(getattr(config, "encoder", config))
            case "input_values" if hasattr(config, "num_mel_bins"):
                return {"input_values": torch.randn(2, config.max_length, config.num_mel_bins)}
            case "input_values":
                return self._waveforms()
            case "input_features" if hasattr(config, "num_mel_bins"):
                return {"input_features": torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)}
        raise usage_error(
            f"there is no example for `{self._model.main_input_name}`, the input of {self._name}",
            "write a factory that returns `(model, batch)`",
        )

    def _tokens(self) -> dict[str, Tensor]:
        """Real sentences if the model comes with a tokenizer, which also says what inputs it takes."""
        if (tokenizer := self._saved.tokenizer) is not None:
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            encoded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
            if self._counts_end_tokens:
                longer = encoded["input_ids"].size(1) + 1
                encoded = tokenizer(SENTENCES, padding="max_length", max_length=longer, return_tensors="pt")
            return {key: value for key, value in encoded.items() if key in self._parameters}
        config = self._config.get_text_config()
        batch = {"input_ids": torch.randint(config.vocab_size, (2, 12)), "attention_mask": _mask(12, 7)}
        if self._counts_end_tokens:
            batch["input_ids"][batch["input_ids"] == config.eos_token_id] = config.pad_token_id
            batch["input_ids"][:, 6] = config.eos_token_id
        if self._serves and getattr(config, "type_vocab_size", 0) > 1 and "token_type_ids" in self._parameters:
            batch["token_type_ids"] = 1 - _mask(5, 3, length=12)
        return batch

    def _pixels(self, config: Any) -> dict[str, Tensor]:
        size, channels = getattr(config, "image_size", 224), getattr(config, "num_channels", 3)
        sides = (size, size) if isinstance(size, int) else size
        detects = detects_objects(self._model)
        if (self._serves or detects) and (processor := self._saved.image_processor):
            from PIL import Image

            images = (Image.new("L" if channels == 1 else "RGB", each) for each in ((256, 256), (320, 256)))
            sides, wider = (processor(each, return_tensors="pt")["pixel_values"].shape[-2:] for each in images)
            self.has_fixed_image_size = sides == wider
        elif detects:
            self.has_fixed_image_size = False
        if detects and not self.has_fixed_image_size:
            sides = _SMALL_IMAGE
        batch = {"pixel_values": torch.randn(2, channels, *sides)}
        if detects and "pixel_mask" in self._parameters and not self.has_fixed_image_size:
            height, width = sides
            batch["pixel_mask"] = _mask(height, 3 * height // 4)[:, :, None] * _mask(width, 2 * width // 3)[:, None]
        return batch

    def _waveforms(self) -> dict[str, Tensor]:
        batch = {"input_values": torch.randn(2, 16_000)}
        # Optimum passes a mask to no other head.
        processor = self._saved.sound_processor if self._serves and "SequenceClassification" in self._name else None
        if getattr(processor, "return_attention_mask", False):
            batch["attention_mask"] = _mask(16_000, 11_000)
        return batch


def _mask(*lengths: int, length: int | None = None) -> Tensor:
    return (torch.arange(length or max(lengths)) < torch.tensor(lengths).unsqueeze(1)).long()
