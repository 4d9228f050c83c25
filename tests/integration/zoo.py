"""Real architectures, shrunk to run quickly, with weights under which a wrong layer shows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from harness import capture
from torch import nn
from torch.export import Dim, _patches

VOCABULARY = 97


@dataclass
class Input:
    shape: tuple
    kind: str = "float"  # or "ids", or "mask", whose rows are padded at the end

    def make(self, sizes):
        shape = [sizes.get(size, size) for size in self.shape]
        if self.kind == "ids":
            return torch.randint(3, VOCABULARY, shape)
        if self.kind == "mask":
            lengths = torch.linspace(shape[1], shape[1] // 2 + 1, shape[0]).long()
            return (torch.arange(shape[1]) < lengths[:, None]).long()
        return torch.randn(shape)


@dataclass
class Entry:
    build: Callable[[], nn.Module]
    inputs: dict[str, Input]
    # Each axis at capture, in the pipeline, and in the comparison with eager PyTorch.
    axes: dict[str, tuple[int, int, int]] = field(default_factory=dict)

    def __post_init__(self):
        self.axes = {"batch": (3, 2, 5), **self.axes}

    def batch(self, moment, **other_sizes):
        sizes = {axis: sizes[moment] for axis, sizes in self.axes.items()} | other_sizes
        return tuple(spec.make(sizes) for spec in self.inputs.values())

    def model(self):
        return enliven(self.build(), self.batch(0, batch=8))

    def capture(self, kind, path="model"):
        shapes = tuple(
            {i: Dim.DYNAMIC for i, size in enumerate(spec.shape) if size in self.axes} for spec in self.inputs.values()
        )
        model = self.model()
        # Without these, export fixes the length of a recurrent layer's input. Earlier exports leave their way cached.
        for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            operator._dispatch_cache.clear()
        with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
            return capture(
                model, self.batch(0), kind, path, dynamic_shapes=(shapes,) if isinstance(model, Call) else shapes
            )

    def pipeline(self):
        """The top of a pipeline that runs the model on a real batch, which it writes."""
        torch.save(dict(zip(self.inputs, self.batch(1), strict=True)), "batch.pt")
        return {
            "input": [{"name": name, "shape": spec.shape, "file": "batch.pt"} for name, spec in self.inputs.items()]
        }


@torch.no_grad()
def enliven(model, batch):
    """Redraws the weights so that the signal survives every layer, and attention is far from uniform."""
    for name, parameter in model.named_parameters():
        is_table = isinstance(model.get_submodule(name.rpartition(".")[0]), nn.Embedding | nn.EmbeddingBag)
        if is_table or "embed" in name.rpartition(".")[2] or "token" in name.rpartition(".")[2]:
            parameter.normal_(0, 0.5)
        elif parameter.squeeze().dim() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        elif "bias" in name:
            parameter.normal_(0, 0.1)
        else:
            parameter.uniform_(0.6, 1.2)
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(*batch)
    for norm in norms:
        norm.running_var.add_(
            0.05 * norm.running_var.mean()
        )  # A channel that is nearly constant would amplify rounding.
    return model.eval()


class Call(nn.Module):
    """Calls a library's model by keyword, and returns some of its outputs."""

    def __init__(self, model, names, outputs, **fixed):
        super().__init__()
        self.model, self.names, self.outputs, self.fixed = model, names, outputs, fixed

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def vision(build, size=None, sizes=(64, 40, 72)):
    if size:
        return Entry(build, {"x": Input(("batch", 3, size, size))})
    return Entry(
        build, {"x": Input(("batch", 3, "height", "width"))}, {"height": sizes, "width": tuple(s + 32 for s in sizes)}
    )


def torchvision(name, **options):
    def build():
        import torchvision

        return torchvision.models.get_model(name, num_classes=10, **options)

    return build


def small_convnext():
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    blocks = [CNBlockConfig(16, 32, 2), CNBlockConfig(32, 48, 2), CNBlockConfig(48, 64, 3), CNBlockConfig(64, None, 2)]
    return ConvNeXt(blocks, stochastic_depth_prob=0.1, num_classes=10)


def small_densenet():
    from torchvision.models import DenseNet

    return DenseNet(growth_rate=8, block_config=(2, 3, 4, 3), num_init_features=16, num_classes=10)


def small_vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(
        image_size=64, patch_size=16, num_layers=3, num_heads=4, hidden_dim=64, mlp_dim=128, num_classes=10
    )


def small_swin():
    from torchvision.models import SwinTransformer

    return SwinTransformer([4, 4], embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=[7, 7], num_classes=10)


def small_r3d():
    from torchvision.models.video import resnet

    return resnet.VideoResNet(
        resnet.BasicBlock, [resnet.Conv3DSimple] * 4, [1, 1, 1, 1], resnet.BasicStem, num_classes=10
    )


TEXT = {"input_ids": Input(("batch", "tokens"), "ids"), "attention_mask": Input(("batch", "tokens"), "mask")}
TOKENS = {"tokens": (11, 7, 19)}
DECODER = {"decoder_input_ids": Input(("batch", "targets"), "ids")}
TARGETS = {"targets": (6, 4, 9)}
PIXELS = {"pixel_values": Input(("batch", 3, 32, 32))}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
SMALL_TEXT = {**SMALL, "vocab_size": VOCABULARY}
SMALL_VISION = {**SMALL, "image_size": 32, "patch_size": 8}


def transformer(name, config, inputs=TEXT, axes=TOKENS, outputs=("logits",), **fixed):
    def build():
        import transformers

        model = getattr(transformers, name)
        return Call(model(model.config_class(**config)), list(inputs), outputs, **fixed)

    return Entry(build, inputs, axes)


class Tagger(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.rnn = recurrent(16, 24, num_layers=2, bidirectional=True, batch_first=True, dropout=0.1)
        self.tags = nn.Linear(48, 7)

    def forward(self, ids):
        return self.tags(self.rnn(self.embed(ids))[0])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 32)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2)

    def forward(self, input_ids, attention_mask):
        states = self.encoder(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)
        return states * attention_mask.unsqueeze(-1)  # PyTorch's fast path leaves other values in the padding.


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(32, 16, 2, 2), nn.ConvTranspose2d(16, 8, 2, 2)])
        self.merge = nn.ModuleList([block(32, 16), block(16, 8)])
        self.out = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.out(x)


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(VOCABULARY, 16)
        self.fc = nn.Linear(16, 4)

    def forward(self, ids):
        return self.fc(self.bag(ids))


IDS = {"ids": Input(("batch", "tokens"), "ids")}
WHISPER = {
    "vocab_size": VOCABULARY,
    "num_mel_bins": 16,
    "d_model": 32,
    "max_source_positions": 20,
    "max_target_positions": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 64)]
    },
}
WAV2VEC2 = {
    **SMALL_TEXT,
    "conv_dim": (16, 16),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "feat_extract_norm": "layer",
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}

ZOO = {
    "resnet18": vision(torchvision("resnet18")),
    "mobilenet_v3_small": vision(torchvision("mobilenet_v3_small")),
    "efficientnet_b0": vision(torchvision("efficientnet_b0")),
    "densenet121": vision(small_densenet, sizes=(96, 64, 104)),
    "convnext_tiny": vision(small_convnext, sizes=(96, 64, 104)),
    "vit_b_16": vision(small_vit, 64),
    "swin_t": vision(small_swin, 64),
    "shufflenet_v2_x0_5": vision(torchvision("shufflenet_v2_x0_5")),
    "deeplabv3_mobilenet_v3_large": vision(torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None)),
    "r3d_18": Entry(
        small_r3d,
        {"x": Input(("batch", 3, "frames", "height", "width"))},
        {"frames": (12, 10, 14), "height": (32, 24, 40), "width": (36, 28, 44)},
    ),
    "bert": transformer("BertForMaskedLM", SMALL_TEXT),
    "distilbert": transformer(
        "DistilBertForSequenceClassification",
        {"vocab_size": VOCABULARY, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64},
    ),
    "roberta": transformer("RobertaForTokenClassification", SMALL_TEXT),
    "gpt2": transformer(
        "GPT2LMHeadModel", {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4}, use_cache=False
    ),
    "llama": transformer("LlamaForCausalLM", {**SMALL_TEXT, "num_key_value_heads": 2}, use_cache=False),
    "t5": transformer(
        "T5ForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4},
        TEXT | DECODER,
        TOKENS | TARGETS,
        use_cache=False,
    ),
    "whisper": transformer(
        "WhisperForConditionalGeneration",
        WHISPER,
        {"input_features": Input(("batch", 16, 40))} | DECODER,
        TARGETS,
        use_cache=False,
    ),
    "wav2vec2": transformer(
        "Wav2Vec2ForCTC",
        WAV2VEC2,
        {"input_values": Input(("batch", "samples")), "attention_mask": Input(("batch", "samples"), "mask")},
        {"samples": (400, 320, 555)},
    ),
    "clip": transformer(
        "CLIPModel",
        {"text_config": SMALL_TEXT | {"eos_token_id": 2}, "vision_config": SMALL_VISION, "projection_dim": 16},
        TEXT | PIXELS,
        outputs=("logits_per_image", "text_embeds", "image_embeds"),
    ),
    "vit": transformer("ViTForImageClassification", SMALL_VISION, PIXELS, {}),
    "lstm_tagger": Entry(lambda: Tagger(nn.LSTM), IDS, TOKENS),
    "gru_tagger": Entry(lambda: Tagger(nn.GRU), IDS, TOKENS),
    "transformer_encoder": Entry(Encoder, TEXT, TOKENS),
    "unet": vision(UNet, sizes=(32, 16, 48)),
    "embedding_bag": Entry(Bags, IDS, TOKENS),
}

QUICK = ["resnet18", "bert", "llama", "lstm_tagger", "unet"]
