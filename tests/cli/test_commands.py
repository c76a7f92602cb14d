import json
from html.parser import HTMLParser

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

from keras_fact.adaptation.checkpoints import ProgressCallback
from keras_fact.backend import distribution
from keras_fact.cli import commands
from keras_fact.cli.options import Options
from tests.helpers import (
    create_blob_classifier,
    create_blobs,
    create_mirrored_strategy,
    needs_tensorflow,
)

pytestmark = needs_tensorflow
CLASS_NAMES = ["<img src=x onerror=alert(1)>", "=1+1", "[red]", "café"]
OUTPUT_FILENAMES = [
    ".checkpoints",
    ".keras-fact",
    "metrics.json",
    "model.keras",
    "report.html",
    "review.csv",
    "saved_model",
    "serving",
    "source_model",
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory_name, scale, offset in (
        ("source", 50, 80),
        ("labelled", 10, 200),
        ("flat", 10, 200),
    ):
        for index, (x, y) in enumerate(zip(*create_blobs([1, 1, 1, 1], 80), strict=True)):
            parent = (
                tmp_path / directory_name / ("" if directory_name == "flat" else CLASS_NAMES[y])
            )
            parent.mkdir(parents=True, exist_ok=True)
            pixels = np.uint8(np.clip(scale * x[..., 0] + offset, 0, 255))
            Image.fromarray(pixels).save(parent / f"{index}.png")
    (tmp_path / "empty").mkdir()
    create_blob_classifier().save("start.keras")


def run_command(command, **options):
    commands.run_command(Options(command, **{"model": "start.keras", "output": "out"} | options))


def parse_html(path):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(path.read_text("utf-8"))
    return tags, texts


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_exports_an_accurate_model(tmp_path, monkeypatch, capsys):
    import tensorflow as tf

    train_options = {"source": ["source"], "target": "flat", "steps": 160, "methods": ["Entropy"]}
    started_epochs, on_epoch_begin = [], ProgressCallback.on_epoch_begin

    def interrupt_once(self, epoch, logs=None):
        started_epochs.append(epoch)
        if started_epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        on_epoch_begin(self, epoch)

    monkeypatch.setattr(ProgressCallback, "on_epoch_begin", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_command("train", **train_options)
    with pytest.raises(FileExistsError, match="unfinished run"):
        run_command("train", **train_options | {"seed": 1})
    run_command("train", **train_options)
    assert started_epochs == [0, 1, 2, *range(2, 10), *range(10)]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == OUTPUT_FILENAMES
    with pytest.raises(FileExistsError, match="--overwrite"):
        run_command("train", **train_options)

    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["class_names"] == CLASS_NAMES
    assert metrics["kept"] == metrics["methods"][0]["method"] != "source only"
    assert metrics["source_accuracies"]["source"] > 0.9 > metrics["source_accuracies"]["target"]
    assert metrics["histories"]["source only"]["step"] == list(range(16, 161, 16))
    tags, texts = parse_html(tmp_path / "out" / "report.html")
    assert {*CLASS_NAMES, metrics["reason"]} <= set(texts)
    # The curves, and 12 changed predictions. The form's script adds its own images.
    assert [x["src"][:5] for tag, x in tags if tag == "img" and "src" in x] == ["data:"] * 13

    files = sorted((tmp_path / "labelled").glob("*/*"))
    served = tf.saved_model.load("out/saved_model")
    outputs = served.serve_encoded([file.read_bytes() for file in files])
    names = outputs["class_names"].numpy()[0][np.argmax(outputs["probabilities"], -1)]
    accuracy = np.mean([n.decode() == f.parent.name for n, f in zip(names, files, strict=True)])
    assert accuracy > 0.9
    capsys.readouterr()
    run_command("evaluate", model="out/model.keras", target="labelled", output=None)
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in (*CLASS_NAMES, f"Accuracy {accuracy:.1%}"))


@pytest.mark.slow
def test_train_and_source_free_adapt_run_on_two_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(
        distribution, "all_devices_scope", lambda use_workers: create_mirrored_strategy(2).scope()
    )
    run_command("train", source=["source"], steps=80)
    support_files = sorted((tmp_path / "labelled").glob("*/*"))[::8]
    lines = [f"{file.relative_to(tmp_path)}\t{file.parent.name}\n" for file in support_files]
    (tmp_path / "support.tsv").write_text("".join(lines), "utf-8")
    settings = {"model": "out/model.keras", "support_set": "support.tsv", "steps": 0}
    run_command("adapt", target="labelled", output="new", **settings)
    rows = json.loads((tmp_path / "new" / "metrics.json").read_text())["methods"]
    unchanged_row = next(row for row in rows if row["method"] == "unchanged")
    assert rows[0]["accuracy"] > max(0.9, unchanged_row["accuracy"])
    assert rows[0]["support_accuracy"] > 0.85


def test_invalid_options_raise_before_any_output_is_written(tmp_path):
    (tmp_path / "other" / "zebra").mkdir(parents=True)
    (tmp_path / "other" / "zebra" / "1.png").write_bytes((tmp_path / "flat" / "1.png").read_bytes())
    (tmp_path / "missing.csv").write_text("flat/1.png,[red]\nflat/gone.png,[red]\n")
    (tmp_path / "broken.keras").write_text("invalid")
    stack = [keras.Input((8, 8, 1)), layers.Flatten()]
    keras.Sequential([*stack, layers.Dense(3)]).save("three.keras")
    keras.Sequential([*stack, layers.Lambda(lambda x: x, (64,))]).save("code.keras")
    for command, options, message in [
        ("train", {"source": []}, "needs --source"),
        ("train", {"source": ["nowhere"]}, "nowhere does not exist"),
        ("train", {"target": "empty"}, "holds no images"),
        ("train", {"source": ["flat"]}, "has no labels"),
        ("train", {"target": "other"}, "classes do not match"),
        ("train", {"model": "three.keras"}, "has 3, but there are 4"),
        ("train", {"image_size": "16"}, "takes images of 8x8"),
        ("train", {"image_size": "big"}, "as in 112"),
        ("train", {"model": "model.h5"}, "not a .keras file"),
        ("train", {"model": "broken.keras"}, "Cannot load"),
        ("train", {"model": "code.keras"}, "Cannot load"),
        ("train", {"methods": ["MEC"]}, "needs --target"),
        ("train", {"support_set": "labelled"}, "needs --target"),
        ("train", {"target": "flat", "support_set": "other"}, "classes do not match"),
        (
            "train",
            {"target": "flat", "support_set": "missing.csv"},
            "gone.png, which does not exist",
        ),
        ("train", {"target": "flat", "support_set": "flat"}, "needs labels"),
        ("train", {"target": "flat", "class_prior": ["1", "2"]}, "each of the model's 4 classes"),
        ("train", {"target": "flat", "class_prior": ["owl=1"]}, "'owl'"),
        ("train", {"target": "flat", "class_prior": ["café=most"]}, "as in cat=0.8"),
        ("train", {"output": "start.keras"}, "is a file"),
        ("compare", {"target": "flat", "methods": ["magic"]}, "no method"),
        ("adapt", {"target": "flat", "model": "small"}, "trained .keras"),
        ("evaluate", {"target": "flat"}, "has no labels"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            run_command(command, **{"source": ["source"]} | options)
    assert not (tmp_path / "out").exists()
