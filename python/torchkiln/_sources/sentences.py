"""Reads the folder of a sentence-transformers model, and gives the model its output `sentence_embedding`."""

import json
import sys
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from torchkiln._errors import KilnError
from torchkiln._origin import Origin
from torchkiln._sources import tasks
from torchkiln._sources.saved import Saved
from torchkiln._sources.sentence_modules import POOLING_FLAGS, Dense, LayerNorm, Normalize, Pooling

OUTPUT = "sentence_embedding"
_GENERAL = "config_sentence_transformers.json"


def embeds_sentences(saved: Saved, task: str | None) -> bool:
    has_modules = saved.read("modules.json") is not None
    return has_modules and (tasks.is_headless(task) or (task is None and not is_cross_encoder(saved)))


def is_cross_encoder(saved: Saved) -> bool:
    """One whose score is the model's own output."""
    is_ranker = (saved.read(_GENERAL) or {}).get("model_type") == "CrossEncoder"
    return is_ranker and len(saved.read("modules.json") or ()) <= 1


def default_prompt(saved: Saved) -> str:
    """What `encode` puts before each text."""
    general = saved.read(_GENERAL) or {}
    return (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""


class SentenceHead:
    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._settings: dict[str, dict[str, list[str]]] = {}
        first, *rest = saved.read("modules.json") or [{"type": "none", "path": ""}]
        self._require_plain_transformer(first)
        saved.fetch(*(f"{module['path']}/*" for module in rest))
        if not rest or self._kind_of(rest[0]) != "Pooling":
            raise self._refusal(f"has {f'a {self._kind_of(rest[0])}' if rest else 'nothing'} in place of its Pooling")
        self._layers = {rest[0]["path"]: self._pooling(rest[0]["path"])}
        self._layers |= {module["path"]: self._later_layer(module) for module in rest[1:]}
        self._width = (saved.read(_GENERAL) or {}).get("truncate_dim")
        self._allow(_GENERAL, "truncate_dim", self._width)
        for index, path in enumerate([first["path"], *self._layers, None]):
            self._allow("modules.json", f"{index}/path", path)

    def attach_to(self, model: nn.Module, origin: Origin) -> None:
        for name, layer in self._layers.items():
            model.add_module(name, layer)
        model.register_forward_hook(self._add_embedding, with_kwargs=True)
        origin.other_settings = self._settings
        origin.subfolders = [name for name, layer in self._layers.items() if layer.state_dict()]

    def _add_embedding(self, _model: nn.Module, _args: Any, inputs: Mapping[str, Any], outputs: Any) -> dict[str, Any]:
        pooling, *later = self._layers.values()
        tokens = outputs["last_hidden_state"]
        embedding = pooling(
            tokens, inputs["attention_mask"] if "attention_mask" in inputs else torch.ones_like(tokens[..., 0])
        )
        for layer in later:
            embedding = layer(embedding)
        return {**outputs, OUTPUT: embedding[:, : self._width] if self._width else embedding}

    def _refusal(self, problem: str) -> KilnError:
        return KilnError(
            f"the sentence-transformers model {self._saved.name} {problem}, so its embedding cannot be exported",
            "write a factory that returns `(model, batch)`, with a module that calls the SentenceTransformer",
        )

    def _allow(self, file: str, pointer: str, *values: Any) -> None:
        """Notes what a later checkpoint may say there. None stands for nothing."""
        self._settings.setdefault(file, {})[f"/{pointer}"] = [json.dumps(value) for value in values]

    def _setting(self, file: str, key: str, default: Any) -> Any:
        value = (self._saved.read(file) or {}).get(key, default)
        self._allow(file, key, value, *[None] * (value == default))
        return value

    def _kind_of(self, module: Mapping[str, str]) -> str:
        if not module["type"].startswith("sentence_transformers."):
            raise self._refusal(f"has the module {module['type']}, which is not one of the library's")
        return module["type"].rpartition(".")[2]

    def _require_plain_transformer(self, module: Mapping[str, str]) -> None:
        if (
            kind := (self._saved.read(_GENERAL) or {}).get("model_type") or "SentenceTransformer"
        ) != "SentenceTransformer":
            raise self._refusal(f"is a {kind}")
        if self._kind_of(module) != "Transformer" or module["path"]:
            raise self._refusal(f"starts with the module {module['path'] or self._kind_of(module)}")
        config = self._saved.read("sentence_bert_config.json") or {}
        text = config.get("modality_config", {}).get("text", {})
        usual = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}
        usual |= {"method": "forward", "method_output_name": "last_hidden_state"}
        for key, value in {**config, **text}.items():
            if value != usual.get(key, value) or (value and key.startswith(("model_", "config_"))):
                raise self._refusal(f"sets `{key}` to {json.dumps(value)}")

    def _pooling(self, path: str) -> Pooling:
        file = f"{path}/config.json"
        config = self._saved.read(file) or {}
        chosen = config.get("pooling_mode") or [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)]
        modes = [chosen] if isinstance(chosen, str) else chosen or ["mean"]
        if unknown := set(modes) - set(POOLING_FLAGS):
            raise self._refusal(f"pools by `{unknown.pop()}`")
        # A later checkpoint may have been saved by another version of the library, with the other spelling.
        has_flags_order = modes == [mode for mode in POOLING_FLAGS if mode in modes]
        self._allow(file, "pooling_mode", *modes * (len(modes) == 1), modes, *[None] * has_flags_order)
        for mode, flag in POOLING_FLAGS.items():
            self._allow(file, flag, mode in modes, None)
        return Pooling(modes, 0 if self._setting(file, "include_prompt", True) else self._prompt_length())

    def _prompt_length(self) -> int:
        general = self._saved.read(_GENERAL) or {}
        name = self._setting(_GENERAL, "default_prompt_name", None)
        if any(general.get("prompts", {}).values()):
            print(f"warning: `{OUTPUT}` is that of `encode` with the prompt name {name}, and no other", file=sys.stderr)
        if not (prompt := default_prompt(self._saved)):
            return 0
        self._allow(_GENERAL, f"prompts/{name}", prompt)
        ids = self._saved.tokenizer(prompt)["input_ids"]
        return len(ids) - (ids[-1] in self._saved.tokenizer.all_special_ids)

    def _later_layer(self, module: Mapping[str, str]) -> nn.Module:
        path, file = module["path"], f"{module['path']}/config.json"
        config = self._saved.read(file) or {}
        for key in ("module_input_name", "module_output_name"):
            if self._setting(file, key, OUTPUT) not in (OUTPUT, None):
                raise self._refusal(f"sets `{key}` of {path}")
        match self._kind_of(module):
            case "Normalize":
                return Normalize()
            case "Dropout":
                return nn.Identity()
            case "LayerNorm":
                return self._loaded(LayerNorm(config["dimension"]), path)
            case "Dense":
                flags = {
                    key: self._setting(file, key, usual) for key, usual in (("bias", True), ("use_residual", False))
                }
                layer = Dense(config["in_features"], config["out_features"], self._activation(file), **flags)
                return self._loaded(layer, path)
        raise self._refusal(f"has the module {self._kind_of(module)}")

    def _activation(self, file: str) -> nn.Module:
        name = self._setting(file, "activation_function", "torch.nn.modules.activation.Tanh")
        kind = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
        if not isinstance(kind, type) or not issubclass(kind, nn.Module):
            raise self._refusal(f"has the activation {name}, which is no layer of torch.nn")
        return kind()

    def _loaded(self, layer: nn.Module, path: str) -> nn.Module:
        file = self._saved.folder / path / "model.safetensors"
        state = (
            load_file(file)
            if file.exists()
            else torch.load(file.with_name("pytorch_model.bin"), "cpu", weights_only=True)
        )
        layer.load_state_dict(state)
        return layer
