"""What data needs of a model: its preprocessing and its classes, without its weights."""

from collections.abc import Mapping
from typing import Any

from torchkiln._data.choices import Choices
from torchkiln._data.classes import Classes
from torchkiln._data.pixels import ImageEncoder, as_bytes
from torchkiln._data.texts import TextEncoder
from torchkiln._errors import usage_error


class HubModel:
    def __init__(self, name: str, arguments: Mapping[str, Any], task: str | None, choices: Choices) -> None:
        import transformers

        from torchkiln._sources import adapters, tasks
        from torchkiln._sources.saved import Saved
        from torchkiln._sources.sentences import embeds_sentences

        transformers.logging.set_verbosity_error()
        task = tasks.known(task)
        self._saved, self._choices = Saved(name, arguments), choices
        self._config = self._saved.config(**self._saved.settings)
        self._embeds_sentences = embeds_sentences(self._saved, task)
        head = tasks.class_name(self._config, task, self._saved.adapter)
        self.classes, self.detects = None, "ObjectDetection" in head
        if ("Classification" in head or self.detects) and "ZeroShot" not in head and not self._embeds_sentences:
            if self._saved.adapter is not None:
                outline = adapters.outline_of(tasks.model_class(head, self._config, task), self._config)
                for setting, size in adapters.changed_sizes(self._saved, outline).items():
                    setattr(self._config, setting, size)
            names = [str(self._config.id2label[index]) for index in sorted(self._config.id2label)]
            self.classes = Classes(names, choices, getattr(self._config, "problem_type", None), "Token" in head)

    def text_encoder(self) -> TextEncoder | None:
        from torchkiln._sources.sentences import default_prompt

        if (tokenizer := self._saved.tokenizer) is None:
            return None
        own = (self._saved.read("sentence_bert_config.json") or {}) if self._embeds_sentences else {}
        if "message" in own.get("modality_config", ()) or own.get("processing_kwargs"):
            raise usage_error(
                f"{self._saved.name} has sentence-transformers process its texts in a way of its own",
                "save what its `preprocess` returns with `torch.save`, and use that file as the data",
            )
        limit = own.get("max_seq_length") or min(tokenizer.model_max_length, self._positions())
        if (self._choices.max_length or 0) > self._positions():
            raise usage_error(f"the model takes at most {self._positions()} tokens", "lower `--max-length`")
        return TextEncoder(
            tokenizer,
            self._choices.max_length or limit,
            takes_pairs=not self._embeds_sentences,
            prompt=default_prompt(self._saved) if self._embeds_sentences else "",
            lowers_case=own.get("do_lower_case", False),
        )

    def image_encoder(self) -> ImageEncoder | None:
        if "vocab_size" in vars(self._config) or (processor := self._saved.image_processor) is None:
            return None
        return ImageEncoder(
            lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
            getattr(self._config, "num_channels", 3),
            turns_upright=True,
            makes_mask="pixel_mask" in processor.model_input_names,
        )

    def _positions(self) -> int:
        positions = getattr(self._config.get_text_config(), "max_position_embeddings", None) or 0
        return positions if positions > 0 else 1 << 31


class TimmModel:
    detects = False

    def __init__(self, name: str, arguments: Mapping[str, Any], choices: Choices) -> None:
        import timm

        from torchkiln._sources.timm_models import data_config

        model = timm.create_model(name, **{**arguments, "pretrained": False, "checkpoint_path": None})
        self._config = data_config(model, arguments)
        names = model.pretrained_cfg.get("label_names") or ()
        if len(names) != model.num_classes:
            subset = timm.data.infer_imagenet_subset(model)
            names = timm.data.ImageNetInfo(subset).label_names() if subset else Classes.unnamed(model.num_classes)
        self.classes = Classes(names, choices) if names else None

    def text_encoder(self) -> None:
        return None

    def image_encoder(self) -> ImageEncoder:
        import timm

        return ImageEncoder(timm.data.create_transform(**self._config), self._config["input_size"][0])


class FactoryModel:
    """kiln knows the preprocessing only of torchvision's detectors. Raw images need none."""

    def __init__(self, name: str, arguments: Mapping[str, Any], data_has_boxes: bool, choices: Choices) -> None:
        from torchkiln._detectors import is_torchvision_detector
        from torchkiln._sources.factory import from_factory

        model = from_factory(name, arguments).model
        self.detects = is_torchvision_detector(model)
        if not self.detects and not choices.takes_raw_images:
            raise usage_error(
                f"only an hf: or a timm: model has a tokenizer or an image processor, and {name} is neither",
                "save its inputs by name, with `numpy.savez` or `torch.save`, and use that file as the data; or store "
                "images with `--raw-images`, for a pipeline that has `preprocess`",
            )
        self.detects |= data_has_boxes
        names = Classes.unnamed(_class_count(model)) or choices.classes
        self.classes = Classes(names, choices) if names else None

    def text_encoder(self) -> None:
        return None

    def image_encoder(self) -> ImageEncoder:
        return ImageEncoder(lambda image: as_bytes(image).permute(2, 0, 1) / 255)


def _class_count(detector: Any) -> int:
    """That of a torchvision detector, with its background. It is 0 for a model that does not tell."""
    for name, layer in detector.named_modules():
        if name == "roi_heads.box_predictor.cls_score":
            return int(layer.out_features)
        if name == "head.classification_head":
            return int(getattr(layer, "num_classes", 0) or getattr(layer, "num_columns", 0))
    return 0
