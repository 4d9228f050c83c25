"""Collects the files that a server needs beside a model of transformers."""

import json
import shutil
from pathlib import Path
from typing import Any

from torchkiln._sources.saved import PROCESSOR_FILES, SENTENCE_FILES, TOKENIZER_FILES, Saved
from torchkiln._sources.sentences import is_cross_encoder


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
