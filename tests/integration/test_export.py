"""`kiln export`, and the checkpoints after it. test_serving.py loads such folders in the libraries that serve them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from harness import distance, shell
from PIL import Image
from saved_models import BERT, WORDS, bert, edit_json, encoded, export_here, resnet, scrambled, served, tokenizer
from torchkiln import KilnError
from torchkiln._sources import build


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def config(folder="out"):
    return json.loads(Path(folder, "config.json").read_text())


def logits_error(model, path="out/model.onnx"):
    return distance(served(path, encoded())["logits"], model(**encoded()).logits)


def next_checkpoint(kiln, folder):
    """With an empty environment, so that no Python could be found."""
    return kiln.call("run", "out.kiln/kiln.toml", "--set", f"checkpoint={folder}")


def test_a_folder_and_the_checkpoints_after_it(kiln):
    first = bert("first")
    Path("first/training_args.bin").write_text("private")
    done = shell("kiln export hf:first -o out --opset 17")
    assert done.returncode == 0, done.stderr
    names = {path.name for path in Path("out").iterdir() if not path.name.startswith(".")}
    assert names == {"model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"}
    assert logits_error(first) < 1e-5
    assert config()["id2label"] == {"0": "neg", "1": "pos"}

    shutil.rmtree("first")
    second = bert("second", labels=("no", "yes"), words=[*WORDS[:-1], "new"])
    assert next_checkpoint(kiln, "second").status == 0
    assert logits_error(second) < 1e-5
    assert config()["id2label"]["1"] == "yes"
    assert "new" in transformers.AutoTokenizer.from_pretrained("out").vocab

    third = bert("third", words=None)
    assert next_checkpoint(kiln, "third").status == 0
    assert logits_error(third) < 1e-5
    assert transformers.AutoTokenizer.from_pretrained("out").vocab.keys() == set(WORDS)

    published = contents("out")
    bert("other_activation", hidden_act="relu")
    bert("other_labels")
    edit_json("other_labels/config.json", id2label={"0": "a", "1": "b", "2": "c"})
    for folder, words in {"other_activation": "`hidden_act`", "other_labels": "3 labels"}.items():
        result = next_checkpoint(kiln, folder)
        assert result.status == 1 and words in result.stderr
    assert contents("out") == published

    Path("out/notes.txt").write_text("mine")
    assert "notes.txt" in next_checkpoint(kiln, "second").stderr
    assert Path("out/notes.txt").exists()


@pytest.mark.slow
def test_an_adapter_with_data_and_int8(kiln):
    import peft

    base = bert("base")
    base.name_or_path = "base"
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    model.save_pretrained("adapter")
    Path("reviews.csv").write_text("text,label\n" + "a good film,pos\nbad,neg\n" * 8)
    done = shell("kiln export hf:adapter -o out --int8 --max-error 0.05 --data reviews.csv --report r.json -q")
    assert (done.returncode, done.stderr) == (0, "")
    assert 0 < logits_error(model) < 0.05
    stages = {each["use"]: each for each in json.loads(Path("r.json").read_text())["stages"]}
    assert stages.keys() >= {"quantize", "evaluate"}

    shutil.rmtree("adapter")
    assert kiln.call("run", "out.kiln/kiln.toml").status == 0
    assert logits_error(model) < 0.05


FACTORY = """import torch
def build(width=3):
    torch.manual_seed(0)
    return torch.nn.Linear(4, width), torch.randn(2, 4)
"""


def test_bad_input_leaves_the_folders_as_they_were():
    Path("net.py").write_text(FACTORY)
    assert shell("kiln export net.py:build -o out --format torchscript --arg width=5").returncode == 0
    assert torch.jit.load("out/model.pt")(torch.ones(7, 4)).shape == (7, 5)
    Path("mine").mkdir()
    Path("mine/thesis.txt").write_text("years")
    before = contents(".")
    for flags, words in {
        "net.py:absent -o out": "no function `absent`",
        "net.py:build -o mine": "thesis.txt",
        "net.py:build -o .": "working directory",
        "net.py:build -o out --fp16 --int8": "--int8",
        "net.py:build -o out --format gguf": "gguf",
        "net.py:build -o out --opset 3": "opset",
        "net.py:build -o out --data absent.csv": "absent.csv",
    }.items():
        done = shell(f"PYTHONDONTWRITEBYTECODE=1 kiln export {flags}")
        assert done.returncode == 2 and words in done.stderr and done.stderr.count("error") == 1, done.stderr
        assert contents(".") == before

    with open("out.kiln/kiln.toml", "a") as pipeline:
        pipeline.write("# mine\n")
    assert "has been edited" in shell("kiln export net.py:build -o out").stderr


def to_serve(source, task=None, **arguments):
    shutil.rmtree("side-files", ignore_errors=True)
    return build(source, arguments, task=task, beside=Path())


def test_a_task_chooses_the_head():
    bert("saved", "ForMaskedLM", words=None)
    source = to_serve("hf:saved", "feature-extraction")
    assert list(source.batch)[:3] == ["input_ids", "attention_mask", "token_type_ids"]
    assert list(source.model(**source.batch)) == ["last_hidden_state"]  # The pooler was never trained.
    assert (source.origin.untrained, config("side-files")["architectures"]) == ([], ["BertModel"])
    assert "cls.*" in source.origin.unread

    bert("tagger", "ForTokenClassification")
    to_serve("hf:tagger", id2label={0: "O", 1: "B"})
    assert config("side-files")["label2id"] == {"O": 0, "B": 1}
    for task, words in {
        "image-classification": "no head for",
        "sentiment": "text-classification",
        "token-classification": "no trained weights",
    }.items():
        with pytest.raises(KilnError, match=words):
            to_serve("hf:saved", task)


def test_a_head_of_the_users_own_class_is_not_dropped():
    bert("saved")
    edit_json("saved/config.json", architectures=["MyRanker"])
    with pytest.raises(KilnError, match="MyRanker"):
        to_serve("hf:saved")


def test_a_folder_that_is_no_model():
    bert("run/checkpoint-8")
    bert("run/checkpoint-12")
    for name, words in {"run": "run/checkpoint-12", "./absent": "no folder"}.items():
        with pytest.raises(KilnError, match=words):
            to_serve(f"hf:{name}")


def test_images_have_the_size_that_the_processor_makes(kiln):
    resnet("saved")
    resnet("larger", size={"shortest_edge": 32})
    resnet("darker", image_mean=[0.1, 0.1, 0.1])
    export_here(kiln, "hf:saved")
    assert served("out/model.onnx", {"pixel_values": torch.ones(1, 3, 24, 24)})["logits"].shape == (1, 3)
    assert "`size`" in next_checkpoint(kiln, "larger").stderr
    assert next_checkpoint(kiln, "darker").status == 0

    Path("images").mkdir()
    Image.effect_noise((30, 30), 50).save("images/noise.png")
    export_here(kiln, "hf:saved", "--data=images")
    assert "`image_mean`" in next_checkpoint(kiln, "darker").stderr  # The data is no longer what it would be served.

    transformers.ViTImageProcessor(do_resize=False).save_pretrained("saved")
    assert to_serve("hf:saved").dynamic["pixel_values"] == {0: "batch", 2: "height", 3: "width"}


@pytest.mark.slow
def test_a_classifier_with_a_decoder_takes_only_its_text(kiln):
    sizes = {
        f"{part}_{size}": 2 for part in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")
    }
    ids = {"pad_token_id": 0, "eos_token_id": 3, "decoder_start_token_id": 2}
    settings = transformers.BartConfig(vocab_size=len(WORDS), d_model=BERT["hidden_size"], **sizes, **ids)
    model = scrambled(transformers.BartForSequenceClassification(settings))
    model.save_pretrained("saved")
    tokenizer().save_pretrained("saved")
    export_here(kiln, "hf:saved")
    batch = {name: value for name, value in encoded().items() if name != "token_type_ids"}
    assert distance(served("out/model.onnx", batch)["logits"], model(**batch).logits) < 1e-5


def test_a_weight_that_only_training_reads_may_be_missing(kiln):
    sizes = {"conv_dim": [4, 4], "conv_kernel": [10, 8], "conv_stride": [20, 20], "num_conv_pos_embeddings": 4}
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(**BERT, **sizes, num_conv_pos_embedding_groups=2)
    ).eval()
    model.save_pretrained(
        "saved", state_dict={key: value for key, value in model.state_dict().items() if "masked_spec" not in key}
    )
    export_here(kiln, "hf:saved")
    assert next_checkpoint(kiln, "saved").status == 0
    sound = {"input_values": torch.randn(3, 9000)}
    assert distance(served("out/model.onnx", sound)["logits"], model(**sound).logits) < 1e-5
