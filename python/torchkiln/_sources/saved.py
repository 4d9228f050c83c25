"""A model as Hugging Face's libraries save it, in a folder or on the hub: everything but its weights."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers

from torchkiln._errors import KilnError, usage_error

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "normalizer.json", "chat_template.jinja"),
    *("chat_template.json", "spiece.model", "spm.model", "sentencepiece.bpe.model", "source.spm", "target.spm"),
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
SENTENCE_FILES = ("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json")
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
_SMALL_FILES = ("config.json", "generation_config.json", *TOKENIZER_FILES, *PROCESSOR_FILES, *SENTENCE_FILES)

_HUB_ARGUMENTS = ("revision", "token", "cache_dir", "local_files_only")
_ACCESS_ARGUMENTS = (*_HUB_ARGUMENTS, "subfolder", "trust_remote_code")
_BASE = "base_model_name_or_path"


class Saved:
    """What an adapter lacks, it takes from its base."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name = name
        self.arguments = {key: value for key, value in arguments.items() if key != _BASE}
        self.folder = self.fetch(*_SMALL_FILES, *ADAPTER_FILES)
        self.adapter: dict[str, Any] | None = self.read("adapter_config.json")
        self.base = self._base_of(self.adapter, arguments.get(_BASE)) if self.adapter is not None else self
        if not (self.folder / "config.json").exists() and self.base is self:
            raise usage_error(f"{name} has no `config.json`", self._way_to_a_config())

    def fetch(self, *patterns: str) -> Path:
        """The folder, with at least these of its files on this machine."""
        subfolder = self.arguments.get("subfolder", "")
        if Path(self.name).is_dir():
            return Path(self.name, subfolder)
        if Path(self.name).exists() or self.name.startswith((".", "/", "~")) or self.name.count("/") > 1:
            raise usage_error(f"there is no folder {self.name}", "name the folder that `save_pretrained` wrote")
        wanted = [str(Path(subfolder, pattern)) for pattern in patterns]
        access = {key: self.arguments[key] for key in _HUB_ARGUMENTS if key in self.arguments}
        with huggingface_hub.utils.disable_progress_bars():
            return Path(huggingface_hub.snapshot_download(self.name, allow_patterns=wanted, **access), subfolder)

    def read(self, file: str) -> Any:
        """The content of a JSON file, or None if there is none."""
        path = self.folder / file
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise KilnError(f"{path} is not valid JSON: {error}", "correct it, or save the model again") from error

    def weight_digests(self) -> dict[str, str]:
        stem = "*model*" if self.adapter is None else "adapter_model"
        files = [*self.folder.glob(f"{stem}.safetensors"), *self.folder.glob(f"{stem}.bin")]
        return {file.name: _sha256_of(file) for file in sorted(files)}

    def holder_of(self, files: tuple[str, ...]) -> "Saved | None":
        return next((each for each in (self, self.base) if any((each.folder / file).exists() for file in files)), None)

    def load(self, auto_class: Any, **keywords: Any) -> Any:
        """One of the library's small objects, such as a tokenizer."""
        access = {key: self.arguments[key] for key in _ACCESS_ARGUMENTS if key in self.arguments}
        if access.get("trust_remote_code"):  # Its code may be any file of the repository.
            return auto_class.from_pretrained(self.name, **access, **keywords)
        return auto_class.from_pretrained(self.folder, trust_remote_code=False, **keywords)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that may change the config."""
        return {key: value for key, value in self.arguments.items() if key not in _ACCESS_ARGUMENTS}

    def config(self, **changes: Any) -> Any:
        return (self.holder_of(("config.json",)) or self).load(transformers.AutoConfig, **changes)

    @cached_property
    def tokenizer(self) -> Any:
        holder = self.holder_of(TOKENIZER_FILES)
        tokenizer = holder.load(transformers.AutoTokenizer) if holder else None
        # Without a vocabulary, transformers makes a tokenizer that knows only its special tokens.
        return tokenizer if tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids) else None

    @cached_property
    def image_processor(self) -> Any:
        holder = self.holder_of(PROCESSOR_FILES)
        return holder.load(transformers.AutoImageProcessor) if holder else None

    @cached_property
    def sound_processor(self) -> Any:
        holder = self.holder_of(PROCESSOR_FILES)
        return holder.load(transformers.AutoFeatureExtractor) if holder else None

    def _base_of(self, adapter: Mapping[str, Any], chosen: str | None) -> "Saved":
        if adapter.get("peft_type") != "LORA":
            raise KilnError(
                f"{self.name} is an adapter of the method {adapter.get('peft_type')}, and only LORA can be merged",
                "if the method allows, merge it in Python, with `merge_and_unload()` and `save_pretrained()`",
            )
        way_out = f"name it with `--arg {_BASE}=FOLDER_OR_NAME`"
        if not (name := chosen or adapter.get(_BASE)):
            raise usage_error(f"the adapter {self.name} does not say what its base model is", way_out)
        arguments = {key: value for key, value in self.arguments.items() if key not in ("revision", "subfolder")}
        if adapter.get("revision") and not chosen:
            arguments["revision"] = adapter["revision"]
        if Path(name).resolve() == self.folder.resolve():
            raise usage_error(f"the adapter {self.name} names its own folder as its base model", way_out)
        try:
            return Saved(name, arguments)
        except (KilnError, OSError, ValueError) as error:
            raise usage_error(f"{name}, the base model of the adapter {self.name}, cannot be found", way_out) from error

    def _way_to_a_config(self) -> str:
        inner = [path.parent for name in ("config.json", ADAPTER_FILES[0]) for path in self.folder.glob(f"*/{name}")]
        if not inner:
            return "name the folder that `save_pretrained` wrote"
        last = max(inner, key=lambda path: (len(path.name), path.name))  # So step 12 comes after step 8.
        return f"name a folder that has one, such as {last}"


def _sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()
