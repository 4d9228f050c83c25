"""Collects the files that a server needs beside a model of transformers."""

import json
import shutil
from pathlib import Path
from typing import Any

from torchkiln._sources.saved import PROCESSOR_FILES, SENTENCE_FILES, TOKENIZER_FILES, Saved
from torchkiln._sources.sentences import is_cross_encoder

SIZE_SETTINGS = ("size", "crop_size", "do_resize", "do_center_crop")
VALUE_SETTINGS = ("image_mean", "image_std", "rescale_factor", "do_normalize", "do_rescale", "crop_pct", "resample")


def processor_settings(saved: Saved, keys: tuple[str, ...]) -> dict[str, dict[str, list[str]]]:
    """What a later image processor may say: what this one's file does, or what the library would write for that."""
    stored = (saved.holder_of(PROCESSOR_FILES) or saved).read(PROCESSOR_FILES[0]) or {}
    resaved = json.loads(saved.image_processor.to_json_string())
    texts = {key: [json.dumps(each.get(key)) for each in (resaved, stored)] for key in keys}
    return {
        PROCESSOR_FILES[0]: {f"/{key}": own for key, own in texts.items()},
        PROCESSOR_FILES[1]: {f"/image_processor/{key}": [*own, "null"] for key, own in texts.items()},
    }


def write_side_files(saved: Saved, config: Any, architecture: str, embeds_sentences: bool, folder: Path) -> None:
    """They are copied, since the library would save them in a form that its older versions cannot read."""
    folder.mkdir()
    own_vocabulary = (
        tuple(saved.tokenizer.vocab_files_names.values())
        if saved.holder_of(TOKENIZER_FILES) and saved.tokenizer
        else ()
    )
    groups = [("generation_config.json",), PROCESSOR_FILES, (*TOKENIZER_FILES, *own_vocabulary)]
    if embeds_sentences or is_cross_encoder(saved):
        groups.append((*SENTENCE_FILES, "[0-9]*_*/config.json"))
    if saved.arguments.get("trust_remote_code"):
        groups.append(("*.py",))
    for patterns in groups:
        _copy(saved.holder_of(patterns) or saved.base, patterns, folder)
    text = json.dumps({**_config_as_loaded(saved, config), "architectures": [architecture]}, indent=2)
    (folder / "config.json").write_text(text + "\n")


def name_tokenizer_class(saved: Saved, folder: Path) -> None:
    """onnxruntime-genai needs it, where transformers would go by the model's type."""
    file = folder / "tokenizer_config.json"
    settings = json.loads(file.read_bytes()) if file.exists() else {}
    if saved.tokenizer is not None and "tokenizer_class" not in settings:
        file.write_text(json.dumps({**settings, "tokenizer_class": type(saved.tokenizer).__name__}, indent=2) + "\n")


def _copy(saved: Saved, patterns: tuple[str, ...], folder: Path) -> None:
    source = saved.fetch(*patterns)
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)


def _config_as_loaded(saved: Saved, config: Any) -> dict[str, Any]:
    """The saved file, with what `--arg` or an adapter has changed."""
    before, after = (json.loads(each.to_json_string(use_diff=False)) for each in (saved.config(), config))
    changes = {key: value for key, value in after.items() if before.get(key) != value and not key.startswith("_")}
    if "id2label" in changes:
        changes["label2id"] = {name: index for index, name in config.id2label.items()}
    return {**(saved.holder_of(("config.json",)) or saved).read("config.json"), **changes}
