"""The models that `kiln capture` can build: a factory of the user's, a Hugging Face model, a timm model."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchkiln._axes import Axes
from torchkiln._borrow import borrowed
from torchkiln._errors import KilnError, summary, usage_error
from torchkiln._untrained import mark_untrained

# Of different lengths, so that the batch has padding.
SENTENCES = ["A kiln turns soft clay into something that lasts.", "It was good."]


@dataclass
class Source:
    model: nn.Module
    batch: Any
    dynamic: Axes | None = None


def build(name: str, arguments: Mapping[str, Any]) -> Source:
    scheme, _, rest = name.partition(":")
    if scheme not in ("hf", "timm"):
        return _from_factory(name, arguments)
    try:
        return _from_transformers(rest, arguments) if scheme == "hf" else _from_timm(rest, arguments)
    except KilnError:
        raise
    except Exception as error:
        hint = "check the name" + ("; `--arg pretrained=False` downloads nothing" if scheme == "timm" else "")
        is_absent = isinstance(error, ModuleNotFoundError)
        raise KilnError(f"cannot load {name}: {summary(error)}", "install it" if is_absent else hint) from error


def transformers_axes(batch: Mapping[str, Any]) -> Axes:
    """Every input has a batch, and those that hold tokens or a waveform have a length too."""
    axes = {name: {0: "batch"} for name, value in batch.items() if isinstance(value, Tensor)}
    for name, dimensions in axes.items():
        if batch[name].dim() == 2 and (name.endswith(("_ids", "attention_mask")) or name == "input_values"):
            dimensions[1] = "decoder_sequence" if name.startswith("decoder_") else "sequence"
    return axes


def without_cache(model: nn.Module, batch: Mapping[str, Any]) -> dict[str, Any]:
    """A decoder's cache is a Python object, which no file can return."""
    names = inspect.signature(model.forward).parameters.keys()
    has_cache = "use_cache" in names or {"past_key_values", "kwargs"} <= names
    return {**batch, **({"use_cache": False} if has_cache else {})}


def _from_factory(name: str, arguments: Mapping[str, Any]) -> Source:
    file, _, function = name.rpartition(":")
    if not file or not function:
        raise usage_error(f"`{name}` names no model", "write FILE.py:FACTORY, hf:FOLDER_OR_NAME or timm:NAME")
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or not spec or not spec.loader:
        raise usage_error(f"there is no Python file {file}")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        own = [
            key for key, value in vars(module).items() if inspect.isfunction(value) and value.__module__ == path.stem
        ]
        raise usage_error(f"{file} has no function `{function}`", f"it defines {', '.join(own) or 'none'}")
    made = getattr(module, function)(**arguments)
    if not isinstance(made, tuple | list) or len(made) != 2:
        raise usage_error(f"`{function}` returns a {type(made).__name__}", "return `(model, batch)`")
    return Source(*made)


def _from_timm(name: str, arguments: Mapping[str, Any]) -> Source:
    import timm

    model = timm.create_model(name, **{"pretrained": True, **arguments})
    config = model.pretrained_cfg
    if arguments.get("pretrained", True) and arguments.get("num_classes") not in (None, config["num_classes"]):
        heads = [config["classifier"]] if isinstance(config["classifier"], str) else config["classifier"]
        _note_random(model, name, [key for key in model.state_dict() if key.rpartition(".")[0] in heads])
    channels, height, width = timm.data.resolve_model_data_config(model)["input_size"]
    size = arguments.get("img_size", (height, width))
    sides = (size, size) if isinstance(size, int) else size
    return Source(model, torch.randn(2, arguments.get("in_chans", channels), *sides))


def _from_transformers(name: str, arguments: Mapping[str, Any]) -> Source:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    saved_as = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    model, loading = saved_as.from_pretrained(name, **{"dtype": torch.float32, **arguments}, output_loading_info=True)
    _note_random(model, name, [*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])])
    batch = _transformers_batch(model, name)
    if config.is_encoder_decoder and "decoder_input_ids" in inspect.signature(model.forward).parameters:
        batch["decoder_input_ids"] = torch.randint(config.get_text_config(decoder=True).vocab_size, (2, 5))
    call = without_cache(model, batch)
    _require_taken(model, call)
    return Source(model, call, transformers_axes(batch))


def _require_taken(model: nn.Module, batch: Mapping[str, Any]) -> None:
    """Inputs may have to agree in ways that only the model's processor knows, as image tokens and pixels do."""
    try:
        with borrowed(model, training=False):
            model(**batch)
    except Exception as error:
        raise usage_error(
            f"{type(model).__name__} does not take a generated batch: {summary(error)}",
            "write a factory that returns `(model, batch)`, with a batch from the model's processor",
        ) from error


def _note_random(model: nn.Module, name: str, keys: Sequence[str]) -> None:
    if not keys:
        return
    print(f"warning: {name} lacks {sorted(keys)}, so an export needs a checkpoint that has them", file=sys.stderr)
    state = model.state_dict()
    for key in keys:
        state[key].nan_to_num_()  # Some are left as whatever the memory held.
    mark_untrained(model, keys)


def _transformers_batch(model: nn.Module, name: str) -> dict[str, Tensor]:
    config = model.config
    if hasattr(config, "text_config") and hasattr(config, "vision_config"):
        return {**_tokens(model, name), **_pixels(config.vision_config)}
    match model.main_input_name:
        case "input_ids":
            return _tokens(model, name)
        case "pixel_values":
            return _pixels(getattr(config, "encoder", config))
        case "input_values" if hasattr(config, "num_mel_bins"):
            return {"input_values": torch.randn(2, config.max_length, config.num_mel_bins)}
        case "input_values":
            return {"input_values": torch.randn(2, 16_000)}
        case "input_features" if hasattr(config, "num_mel_bins"):
            return {"input_features": torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)}
    raise usage_error(
        f"there is no example for `{model.main_input_name}`, the input of {type(model).__name__}",
        "write a factory that returns `(model, batch)`",
    )


def _pixels(config: Any) -> dict[str, Tensor]:
    size = getattr(config, "image_size", 224)
    sides = (size, size) if isinstance(size, int) else size
    return {"pixel_values": torch.randn(2, getattr(config, "num_channels", 3), *sides)}


def _tokens(model: nn.Module, name: str) -> dict[str, Tensor]:
    """Real sentences if the model comes with a tokenizer, which also says what inputs it takes."""
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError, TypeError, ImportError):
        tokenizer = None
    # From a folder without one, transformers makes a tokenizer that knows only its special tokens.
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        ids = torch.randint(model.config.get_text_config().vocab_size, (2, 12))
        return {"input_ids": ids, "attention_mask": (torch.arange(12) < torch.tensor([[12], [7]])).long()}
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return {key: value for key, value in encoded.items() if key in inspect.signature(model.forward).parameters}
