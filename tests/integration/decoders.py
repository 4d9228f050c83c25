"""Shrunk language models of transformers, and generation from a file as a server does it."""

import onnxruntime
import torch
import transformers

SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {**SIZES, "num_key_value_heads": 2}
WIDTH = {**GROUPED, "head_dim": 8}
WINDOW = {"sliding_window": 5}
ALTERNATING = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 2.0, 3.0, 4.0], "rope_theta": 1e4}
ALIBI = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}

DECODERS = {
    "llama": {**GROUPED, "tie_word_embeddings": True},
    "mistral": {**WIDTH, **WINDOW},
    "qwen3": {**GROUPED, "head_dim": 16},
    "phi3": {**GROUPED, "original_max_position_embeddings": 16, "rope_parameters": LONG_ROPE},
    "mixtral": {**WIDTH, "num_local_experts": 4},
    "gpt2": SIZES,
    "bloom": ALIBI,
    "gemma2": {**WIDTH, **ALTERNATING, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "mpt": {**ALIBI, "max_seq_len": 64},
    "falcon": {**SIZES, "multi_query": True},
    "gpt_bigcode": SIZES,
    "gpt_neox": {**SIZES, "rotary_pct": 0.5},
    "gptj": {**SIZES, "rotary_dim": 4},
    "codegen": {**SIZES, "rotary_dim": 4},
    "gpt_neo": {**SIZES, "attention_types": [[["global", "local"], 1]], "window_size": 5},
    "opt": {**SIZES, "ffn_dim": 24, "word_embed_proj_dim": 16},
    "xglm": {**SIZES, "ffn_dim": 24},
    "biogpt": SIZES,
    "phi": SIZES,
    "stablelm": GROUPED,
    "persimmon": SIZES,
    "starcoder2": {**GROUPED, **WINDOW},
    "qwen2": {**GROUPED, **ALTERNATING, "use_sliding_window": True},
    "qwen2_moe": {**GROUPED, **EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 8},
    "qwen3_moe": {**WIDTH, **EXPERTS, "num_experts": 4},
    "gemma": WIDTH,
    "gemma3_text": {**WIDTH, **ALTERNATING},
    "olmo": {**GROUPED, "clip_qkv": 1.0},
    "olmo2": GROUPED,
    "olmoe": {**GROUPED, "num_experts": 4, "num_experts_per_tok": 2},
    "granite": {**GROUPED, "logits_scaling": 2.0, "attention_multiplier": 0.3},
    "granitemoe": {**GROUPED, "num_local_experts": 4},
    "phimoe": {**GROUPED, "num_local_experts": 4},
    "cohere": GROUPED,
    "cohere2": {**GROUPED, **ALTERNATING},
    "glm": WIDTH,
    "helium": WIDTH,
    "nemotron": WIDTH,
    "smollm3": GROUPED,
    "exaone4": {**GROUPED, **ALTERNATING},
    "gpt_oss": {**WIDTH, **ALTERNATING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": {**WIDTH, "intermediate_size_mlp": 24, "num_local_experts": 2, "attention_chunk_size": 6},
    "deepseek_v3": {
        **SIZES,
        **EXPERTS,
        **{"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1},
        **{"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6},
    },
}


def saved_decoder(name, folder="saved", **changes):
    config = transformers.AutoConfig.for_model(name, **{**DECODERS.get(name, SIZES), **changes})
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # Else attention is nearly even, and hides a wrong mask.
            parameter.add_(torch.randn_like(parameter) * 0.15)
    model.save_pretrained(folder)
    return model.eval()


class Server:
    """Keeps the cache between the steps of one conversation."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.cache = None

    def step(self, ids, mask):
        pasts = [each for each in self.session.get_inputs() if each.name.startswith("past_key_values.")]
        if mask.size(1) == ids.size(1):
            self.cache = {each.name: torch.zeros(len(ids), each.shape[1], 0, each.shape[3]).numpy() for each in pasts}
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.size(1) :]
        feeds = {"input_ids": ids.numpy(), "attention_mask": mask.numpy(), "position_ids": positions.numpy()}
        names = [each.name.replace("past_key_values", "present") for each in pasts]
        logits, *presents = self.session.run(["logits", *names], {**feeds, **self.cache})
        self.cache = {each.name: present for each, present in zip(pasts, presents, strict=True)}
        return torch.from_numpy(logits)


@torch.no_grad()
def generation_error(path, model, steps=5):
    """The worst distance from the logits of `generate`, with left padding, a hole and a prompt of one token."""
    server, worst = Server(path), 0.0
    holed = torch.tensor([[1] * 9, [0] * 4 + [1] * 5, [1, 1, 0, 0] + [1] * 5, [0] * 8 + [1]])
    for mask in (torch.ones(1, 1).long(), holed, torch.ones(1, 20).long()):
        ids = torch.randint(3, model.config.vocab_size, mask.shape)
        options = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
        own = model.generate(ids, attention_mask=mask, max_new_tokens=steps, **options)
        for step, expected in enumerate(own.logits):
            logits = server.step(ids, mask)[:, -1]
            worst = max(worst, float(((logits - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num(9).max()))
            ids = own.sequences[:, -steps + step].unsqueeze(1)
            mask = torch.cat([mask, torch.ones_like(ids)], 1)
    return worst


LAYERS = {f"{part}_{size}": 2 for part in ("encoder", "decoder") for size in ("layers", "attention_heads")}
BART = {"d_model": 16, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, **LAYERS}
ENCODER_DECODERS = {
    "t5": {"d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 2},
    "whisper": {**BART, "num_mel_bins": 8, "max_source_positions": 12, "begin_suppress_tokens": None},
    "bart": BART,
    "marian": BART,
}


def saved_encoder_decoder(name, folder="saved"):
    tokens = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.AutoConfig.for_model(name, **tokens, **ENCODER_DECODERS[name])
    auto = transformers.AutoModelForSpeechSeq2Seq if name == "whisper" else transformers.AutoModelForSeq2SeqLM
    model = auto.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15 * parameter.requires_grad)
    model.save_pretrained(folder)
    return model.eval()
