"""Fails unless onnxruntime-genai says with FOLDER what transformers says with NAME."""

import json
import sys

import onnxruntime_genai as genai
import transformers

name, folder = sys.argv[1:]
own_tokenizer, own_model = (
    auto.from_pretrained(name) for auto in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
)
model = genai.Model(folder)
tokenizer = genai.Tokenizer(model)
prompt = "The clay goes into the kiln, and"
if own_tokenizer.chat_template:
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(json.dumps(chat), add_generation_prompt=True)
    assert prompt == own_tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)

ids = own_tokenizer(prompt, return_tensors="pt").input_ids
expected = own_model.float().generate(ids, max_length=80, do_sample=False)[0].tolist()
assert not own_tokenizer.chat_template or len(expected) < 80, "the answer must end by its stop token"
parameters = genai.GeneratorParams(model)
parameters.set_search_options(max_length=80)
generator = genai.Generator(model, parameters)
generator.append_tokens(tokenizer.encode(prompt))
while not generator.is_done():
    generator.generate_next_token()
said = generator.get_sequence(0).tolist()
assert said in (expected, expected[: -1 if expected[-1] == own_tokenizer.eos_token_id else None]), (said, expected)
