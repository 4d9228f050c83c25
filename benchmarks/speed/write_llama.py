"""Writes a Llama with random bfloat16 weights, shard by shard: write_llama.py FOLDER LAYERS"""

import json
import sys
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers


def main(folder: Path, layers: int) -> None:
    """With 28 layers, it has the sizes of Llama 3.2 3B."""
    config = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=128_256,
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=24,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        dtype="bfloat16",
    )
    config.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.BPE({str(number): number for number in range(1000)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="2").save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: each.shape for name, each in transformers.LlamaForCausalLM(config).named_parameters()}
    torch.manual_seed(0)
    shards = {name: f"model-{index // 32:05}.safetensors" for index, name in enumerate(shapes)}
    for shard in dict.fromkeys(shards.values()):
        own = {name: shape for name, shape in shapes.items() if shards[name] == shard}
        weights = {name: (torch.randn(shape) * 0.02 + (len(shape) == 1)).bfloat16() for name, shape in own.items()}
        safetensors.torch.save_file(weights, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
