"""`kiln data` stores what the model's own tokenizer or processor makes, and the engine reads it back so."""

import contextlib
import csv
import io
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import torch
import torchkiln
import transformers
from harness import ROOT, load, save, stage, target
from PIL import Image
from saved_models import WORDS, bert, kiln_capture, resnet, tokenizer
from torchkiln import KilnError
from torchkiln._commands import data as data_command

TEXTS = ["a good film", 'bad , "bad" film', "é ; x\ny z", "good " * 40, "kiln"]
LABELS = ["pos", "neg", "neg", "pos", "neg"]


def prepare(data, *flags, source="hf:model", output="data.npz"):
    data_command.main([source, str(data), "-o", output, "-q", *flags])
    if output.endswith(".pt"):
        return {name: value.numpy() for name, value in torch.load(output).items()}
    return dict(np.load(output)) if output.endswith(".npz") else safetensors.numpy.load_file(output)


def rows_of(stored, name="input_ids"):
    return [row.tolist() for row in np.split(stored[f"{name}:values"], stored[f"{name}:ends"][:-1])]


def assert_holds(stored, texts=TEXTS, labels=LABELS):
    assert rows_of(stored) == tokenizer()(texts, truncation=True)["input_ids"]
    assert stored["labels"].tolist() == [int(label == "pos") for label in labels]


def sheet(header=("text", "label"), rows=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *(rows or zip(TEXTS, LABELS, strict=True))])
    return text.getvalue()


@pytest.fixture
def model():
    return bert("model")


def test_every_kind_of_table_gives_the_same(model):
    records = [
        {"id": f"r{n}", "review": text, "mood": label}
        for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
    ]
    numbered = [(n, text, float(label == "pos")) for n, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))]
    files = {
        "plain.csv": sheet().encode(),
        "bom.csv": sheet(delimiter=";").encode("utf-8-sig"),
        "unicode.tsv": sheet(delimiter="\t").encode("utf-16"),
        "title.csv": (
            "sep=;\r\nReviews, 2026;\r\n;\r\n" + sheet((" Text", "LABEL "), delimiter=";") + ";\r\n\r\n"
        ).encode(),
        "headless.csv": sheet().partition("\n")[2].encode(),
        "pandas.csv": sheet(("", "sentence", "label"), numbered).encode(),
        "lines.jsonl": "\n\n".join(map(json.dumps, records)).encode(),
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "table.parquet")
    for name in [*files, "table.parquet"]:
        assert_holds(prepare(name))
    for output in ("data.safetensors", "data.pt") * 2:
        assert_holds(prepare("plain.csv", output=output))

    Path("glue.tsv").write_text('sentence\tlabel\n"good" film\t1\nbad " a\t0\n')
    assert_holds(prepare("glue.tsv"), ['"good" film', 'bad " a'], ["pos", "neg"])
    Path("open.tsv").write_text('sentence\tlabel\n"good film\t1\nbad\t0\na"\t0\n')
    assert_holds(prepare("open.tsv"), ['"good film', "bad", 'a"'], ["pos", "neg", "neg"])
    Path("lines.txt").write_text("a good film\r\n\r\nbad, bad\r\n")
    assert rows_of(prepare("lines.txt")) == tokenizer()(["a good film", "bad, bad"])["input_ids"]


def test_random_sheets_are_read_as_they_were_written(model):
    draw = random.Random(0)
    for _ in range(25):
        texts = [
            "good " + "".join(draw.choices('ab ,;"\t|\n', k=draw.randrange(9))) for _ in range(draw.randrange(1, 9))
        ]
        labels = draw.choices(["neg", "pos"], k=len(texts))
        quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        text = sheet(rows=[*zip(texts, labels, strict=True)], delimiter=draw.choice(",;\t|"), quoting=quoting)
        Path("random.csv").write_bytes(text.encode())
        assert_holds(prepare("random.csv"), texts, labels)

        damaged = bytearray(text.encode())
        damaged[draw.randrange(len(damaged))] = draw.choice(b'\0\xff",\r')
        Path("random.csv").write_bytes(damaged[: draw.randrange(len(damaged)) + 1])
        with contextlib.suppress(KilnError):  # Any other error would show the user a traceback.
            prepare("random.csv")


def test_the_class_names_of_a_parquet_file_count(model):
    notes = {"info": {"features": {"label": {"names": ["pos", "neg"], "_type": "ClassLabel"}}}}
    table = pyarrow.table({"text": TEXTS, "label": [int(each == "neg") for each in LABELS]})
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(notes)}), "table.parquet")
    assert_holds(prepare("table.parquet"))
    bert("model", labels=("bad", "good"))
    with pytest.raises(KilnError, match="calls its classes `pos`, `neg`"):
        prepare("table.parquet")
    assert_holds(prepare("table.parquet", "--classes", "neg", "pos"))


QUESTIONS = {
    "title,body,label\na b c,a good film,pos\n": ("`title`, `body`", ["--text", "body"]),
    "text,gold,guess\na good film,pos,neg\n": ("`gold`, `guess`", ["--label", "gold"]),
    "text,label,label_text\na good film,0,pos\n": ("`label`, `label_text`", ["--label", "label_text"]),
    "text,label\na good film,happy\n": ("line 2: `happy`", ["--classes", "sad", "happy"]),
    "text,label\na good film\xa0,pos\n": ("--encoding", ["--encoding", "cp1252"]),
}
FAULTS = {
    "text,label\na good film,pos\ngood, bad,neg\n": "line 3 has more cells",
    'text,label\na good film,pos\n"bad,neg\n': "line 3 is not valid CSV",
    "text,label\na good film,pos\nbad,\n": "line 3 has no label",
    "text,label\na good film,pos\n,neg\n": "line 3 has no text",
    "text,label\na good film,2\n": "`2` is none of the model's labels",
    "text,label\n": "no rows",
}


def test_what_is_unclear_is_asked_and_the_answer_works(model):
    for content, (words, answer) in QUESTIONS.items():
        Path("table.csv").write_bytes(content.encode("cp1252"))
        with pytest.raises(KilnError, match=re.escape(words)):
            prepare("table.csv")
        assert_holds(prepare("table.csv", *answer), ["a good film"], ["pos"])
    written = Path("data.npz").read_bytes()
    for content, words in FAULTS.items():
        Path("table.csv").write_text(content)
        with pytest.raises(KilnError, match=re.escape(words)):
            prepare("table.csv")
    assert Path("data.npz").read_bytes() == written
    with pytest.raises(KilnError, match="did not write it"):
        prepare("table.csv", output="model/model.safetensors")


def test_pairs_and_scores():
    bert("model", labels=["score"])
    Path("pairs.csv").write_text("sentence2;sentence1;similarity\nx y z;a good film;3,5\n")
    stored, expected = prepare("pairs.csv"), tokenizer()(["a good film"], ["x y z"])
    assert {name: rows_of(stored, name) for name in expected} == dict(expected)
    assert stored["labels"].tolist() == [[3.5]]


def evaluated(kiln, *files, **options):
    scoring = [
        target(f"t{n}", stage("evaluate", data=file, **options), save(f"{n}.pt")) for n, file in enumerate(files)
    ]
    report = kiln.run(load("model.pt"), target=scoring).report
    return [each["metrics"][options["metric"]] for each in report["stages"] if each["use"] == "save"]


def test_the_engine_pads_the_rows_as_the_tokenizer_does(kiln):
    model = bert("model", "ForTokenClassification", labels=("O", "B", "I"))
    draw = random.Random(0)
    words = [draw.choices([*WORDS[5:], "a,b"], k=draw.randrange(1, 8)) for _ in range(300)]
    tags = [draw.choices("OBI", k=len(each)) for each in words]
    Path("ner.jsonl").write_text(
        "\n".join(json.dumps({"tokens": a, "ner_tags": b}) for a, b in zip(words, tags, strict=True))
    )
    outputs = "data.npz", "data.safetensors", "data.pt"
    for output in outputs:
        prepare("ner.jsonl", output=output)
    hits = []
    for own, wanted in zip(words, tags, strict=True):
        batch = tokenizer()(own, is_split_into_words=True, return_tensors="pt")
        predicted = model(**batch).logits[0].argmax(-1)
        hits += ["OBI"[predicted[batch.word_to_tokens(word).start]] == tag for word, tag in enumerate(wanted)]
    kiln_capture("hf:model")
    assert evaluated(kiln, *outputs, metric="accuracy") == [pytest.approx(np.mean(hits))] * 3


def photographs(classes=("fish", "Cat"), count=6):
    generator = np.random.default_rng(0)
    for name in classes:
        Path("images", name).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(generator.integers(256, size=(30 + index, 40, 3), dtype=np.uint8))
            image.convert(["RGB", "L", "RGBA"][index % 3]).save(
                f"images/{name}/{index}.{['JPG', 'png', 'png'][index % 3]}"
            )
        Path("images", name, "._0.JPG").write_text("left by a desktop")
    return [Image.open(path).convert("RGB") for path in sorted(Path("images").glob("*/[0-9]*"))]


def pixels_of(stored):
    codes, palette = stored["pixel_values:codes"], stored["pixel_values:palette"]
    return torch.from_numpy(palette[np.arange(3).reshape(1, 3, 1, 1), codes])


def test_images_take_a_byte_for_each_value_and_lose_nothing(kiln):
    model, images = resnet("model"), photographs()
    expected = transformers.ConvNextImageProcessor.from_pretrained("model")(images, return_tensors="pt")["pixel_values"]
    stored = prepare("images")
    assert pixels_of(stored).equal(expected)
    assert stored["labels"].tolist() == [0] * 6 + [2] * 6
    assert Path("data.npz").stat().st_size < 0.31 * expected.nbytes

    # With the model's own outputs for labels, any other pixel shows.
    np.savez("scores.npz", **{**stored, "labels": model(expected).logits.detach().numpy()})
    torchkiln.capture(model, {"pixel_values": expected}, "model.pt")
    assert evaluated(kiln, "scores.npz", metric="mse")[0] < 1e-10

    Path("images/fish/9.png").write_text("no image")
    with pytest.raises(KilnError, match=r"fish/9\.png"):
        prepare("images")


@pytest.mark.slow
def test_images_for_timm():
    import timm

    images = photographs(("n01443537", "n01440764"), 2)
    stored = prepare("images", source="timm:resnet18.a1_in1k")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(timm.create_model("resnet18.a1_in1k")))
    assert pixels_of(stored).equal(torch.stack([transform(image) for image in images]))
    assert stored["labels"].tolist() == [0, 0, 1, 1]


def test_raw_data_is_caught_by_check(kiln, net):
    photographs(count=1)
    Path("my reviews.csv").write_text(sheet())
    stages = (
        stage("quantize", mode="static", calibration="images"),
        stage("evaluate", data="my reviews.csv", metric="accuracy"),
    )
    result = kiln.call("check", kiln.write(load(), *stages, save()))
    assert result.status == 2
    assert "kiln data hf:MODEL images -o" in result.stderr and "kiln data hf:MODEL 'my reviews.csv' -o" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "images"])
def test_memory_stays_flat_at_ten_times_the_rows(name, record_property):
    resnet("model", size={"shortest_edge": 224}) if name == "images" else bert("model")
    peaks = []
    for factor in (1, 10):
        texts, labels = [f"{n} " + "a good film " * 9 for n in range(30_000 * factor)], ["pos"] * 30_000 * factor
        Path("rows.csv").write_text(sheet(rows=[*zip(texts, labels, strict=True)]))
        pyarrow.parquet.write_table(pyarrow.table({"text": texts, "label": labels}), "rows.parquet")
        shutil.rmtree("images", ignore_errors=True)
        photographs(count=100 * factor if name == "images" else 0)
        script = (
            "import runpy; runpy.run_module('torchkiln', run_name='__main__'); print(open('/proc/self/status').read())"
        )
        command = [sys.executable, "-c", script, "data", "hf:model", name, "-o", "data.npz"]
        status = subprocess.check_output(command, env={"PYTHONPATH": str(ROOT / "python")}, text=True)
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
    record_property("peaks", peaks)
    assert peaks[1] < 1.05 * peaks[0]
