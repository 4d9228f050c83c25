"""Chooses the class of transformers that a saved model is loaded as."""

from collections.abc import Mapping
from typing import Any

import transformers

from torchkiln._errors import usage_error

# By the names that Optimum and the hub give them.
TASKS = {
    "audio-classification": "AutoModelForAudioClassification",
    "audio-frame-classification": "AutoModelForAudioFrameClassification",
    "audio-xvector": "AutoModelForAudioXVector",
    "automatic-speech-recognition": "AutoModelForCTC",
    "depth-estimation": "AutoModelForDepthEstimation",
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "image-classification": "AutoModelForImageClassification",
    "image-feature-extraction": "AutoModel",
    "image-to-text": "AutoModelForImageTextToText",
    "multiple-choice": "AutoModelForMultipleChoice",
    "object-detection": "AutoModelForObjectDetection",
    "question-answering": "AutoModelForQuestionAnswering",
    "semantic-segmentation": "AutoModelForSemanticSegmentation",
    "sentence-similarity": "AutoModel",
    "text-classification": "AutoModelForSequenceClassification",
    "text-generation": "AutoModelForCausalLM",
    "text-ranking": "AutoModelForSequenceClassification",
    "text2text-generation": "AutoModelForSeq2SeqLM",
    "token-classification": "AutoModelForTokenClassification",
    "zero-shot-classification": "AutoModelForSequenceClassification",
    "zero-shot-image-classification": "AutoModelForZeroShotImageClassification",
}

_ADAPTER_TASKS = {
    "CAUSAL_LM": "text-generation",
    "FEATURE_EXTRACTION": "feature-extraction",
    "QUESTION_ANS": "question-answering",
    "SEQ_2_SEQ_LM": "text2text-generation",
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
}


def known(task: str | None) -> str | None:
    """Optimum adds `-with-past` to the name of a task for the cache, which here it always has."""
    if task is not None and task.removesuffix("-with-past") not in TASKS:
        raise usage_error(f"there is no task `{task}`", f"the tasks are {', '.join(TASKS)}")
    return task and task.removesuffix("-with-past")


def is_headless(task: str | None) -> bool:
    return task is not None and TASKS[task] == "AutoModel"


def generates(task: str | None) -> bool:
    return task in ("text-generation", "text2text-generation", "automatic-speech-recognition", "image-to-text")


def class_name(config: Any, task: str | None, adapter: Mapping[str, Any] | None) -> str:
    """That of the task, or else the one that the model was trained as."""
    adapter = adapter or {}
    if task := task or _ADAPTER_TASKS.get(adapter.get("task_type", "")):
        if is_headless(task) and (config.architectures or [""])[0].endswith("EncoderModel"):
            return encoder_name(config)
        is_whole_seq2seq = task == "automatic-speech-recognition" and config.is_encoder_decoder
        return "AutoModelForSpeechSeq2Seq" if is_whole_seq2seq else TASKS[task]
    trained_as = (adapter.get("auto_mapping") or {}).get("base_model_class")
    name: str = trained_as or (config.architectures or ["AutoModel"])[0]
    remote = getattr(config, "auto_map", {})
    return next((auto for auto, own in remote.items() if str(own).endswith(f".{name}")), name)


def encoder_name(config: Any) -> str:
    """The class without a head, and without a decoder."""
    has_decoder = config.is_encoder_decoder or (config.architectures or [""])[0].endswith("EncoderModel")
    return "AutoModelForTextEncoding" if has_decoder else "AutoModel"


def model_class(name: str, config: Any, task: str | None) -> Any:
    """The model without a head, for a name that the library lacks."""
    chosen = getattr(transformers, name, transformers.AutoModel)
    is_built_in = type(config) in transformers.MODEL_MAPPING and not hasattr(config, "auto_map")
    if task and is_built_in and type(config) not in chosen._model_mapping:
        tasks = [each for each, auto in TASKS.items() if type(config) in getattr(transformers, auto)._model_mapping]
        raise usage_error(f"a {config.model_type} model has no head for {task}", f"its tasks are {', '.join(tasks)}")
    return chosen
