import json
import shutil

import keras
import numpy as np
import pytest
from absl import flags
from keras import layers

from keras_fact.cli import commands
from keras_fact.cli.options import Options, translate_arguments
from tests.helpers import (
    ROOT,
    assert_close,
    create_blobs,
    needs_tensorflow,
    write_blob_images,
)

pytestmark = needs_tensorflow
RELEASED_DIRECTORY = ROOT / "tests" / "released"
# The class order in the files saved by 0.5.1. It differs from every sort order.
CLASS_NAMES = ["10", "2", "ant", "Zebra"]


@pytest.fixture(autouse=True)
def source_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blob_images(tmp_path / "source", CLASS_NAMES)


def run_command(command, **options):
    commands.run_command(Options(command, **options))


def evaluate_accuracy(model, **options):
    run_command("evaluate", model=model, target="source", output="score", overwrite=True, **options)
    with open("score/metrics.json") as file:
        return json.load(file)["accuracy"]


def save_corner_classifier(has_statistics):
    """Save a model for pixels of 0 to 1, which is accurate only in that value range."""
    stack = [layers.AveragePooling2D(4), layers.Flatten(), layers.BatchNormalization(momentum=0)]
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), *stack[: 2 + has_statistics], layers.Dense(4)]
    )
    model(np.float32(50 * create_blobs([1] * 4)[0] + 80) / 255, training=True)
    gains = np.array([1, 1, 1, 1] if has_statistics else [20, 20, 20, 60])
    model.layers[-1].set_weights([np.diag(gains), -0.4 * gains])
    model.compile("sgd", lambda labels, outputs: outputs[:, 0], metrics=[lambda *x: x[1][:, 0]])
    model.save("own.keras")


@pytest.mark.parametrize("has_statistics", [False, True])
def test_a_model_for_another_value_range_requires_the_scale_flag(has_statistics):
    save_corner_classifier(has_statistics)
    with pytest.raises(ValueError, match="--scale=1/255"):
        evaluate_accuracy("own.keras", class_names=CLASS_NAMES)
    assert evaluate_accuracy("own.keras", class_names=CLASS_NAMES, scale=1 / 255) > 0.95


@pytest.mark.slow
def test_a_result_stores_its_class_order_and_scale_in_the_model(tmp_path):
    save_corner_classifier(has_statistics=True)
    with pytest.raises(ValueError, match=r"sort differently.*--class_names"):
        evaluate_accuracy("own.keras", scale=1 / 255)
    settings = {"class_names": CLASS_NAMES, "scale": 1 / 255, "steps": 0}
    run_command("adapt", model="own.keras", target="source", output="result", **settings)
    shutil.copy("result/model.keras", "renamed.keras")
    assert evaluate_accuracy("renamed.keras") > 0.95

    metrics = (tmp_path / "result" / "metrics.json").read_text()
    run_command("evaluate", model="renamed.keras", target="source", output="result", overwrite=True)
    assert (tmp_path / "result" / "metrics.json").read_text() == metrics
    assert json.loads((tmp_path / "result" / "evaluation.json").read_text())["accuracy"] > 0.95


def test_a_result_of_version_0_5_1_keeps_its_outputs_and_class_names():
    shutil.copytree(RELEASED_DIRECTORY / "0.5.1-result", "old")
    images = np.uint8(np.clip(50 * create_blobs([1] * 4, 8, seed=3)[0] + 80, 0, 255))
    expected = np.array(json.loads((RELEASED_DIRECTORY / "0.5.1-result.json").read_text()))
    assert_close(keras.saving.load_model("old/model.keras")(images), expected, 1e-4)
    assert evaluate_accuracy("old/model.keras") > 0.95
    shutil.move("old/model.keras", "old/renamed.keras")
    assert evaluate_accuracy("old/renamed.keras") > 0.95


@pytest.mark.slow
def test_an_unfinished_run_of_version_0_5_1_resumes(tmp_path, capsys):
    backup = shutil.copytree(
        RELEASED_DIRECTORY / "0.5.1-unfinished", tmp_path / "out" / ".unfinished"
    )
    shutil.move(backup / "start.keras", tmp_path)
    expected = json.loads((backup / "history.json").read_text())["loss"]
    settings = {"source": ["source"], "model": "start.keras", "output": "out"}
    with pytest.raises(FileExistsError, match="unfinished run"):
        run_command("train", steps=50, **settings)
    with pytest.warns(UserWarning, match="does not record its inputs"):
        run_command("train", steps=40, **settings)
    assert "Epoch 2/4" not in capsys.readouterr().out
    losses = json.loads((tmp_path / "out" / "metrics.json").read_text())["histories"]["FACT"]
    assert losses["loss"][:2] == expected
    assert losses["supervised_loss"][2] < losses["supervised_loss"][1]


def parse_flags(line):
    try:
        flags.FLAGS(["keras-fact", *line.split()])
        return Options.from_flags("train")
    finally:
        flags.FLAGS.unparse_flags()


def test_source_may_repeat_and_scale_may_be_a_fraction():
    options = parse_flags("--source=a --source=b --scale=1/127.5 --offset=-1,0,1")
    assert (options.source, options.scale, options.offset) == (["a", "b"], 1 / 127.5, [-1, 0, 1])
    with pytest.raises(ValueError, match="--model is given more than once"):
        parse_flags("--model=a --model=b")


def test_errors_name_flags_instead_of_python_arguments():
    message = "Pass `from_logits=True` or `from_logits=False`, `class_names`, or `bit_depth=8`."
    expected = "Pass --from_logits or --nofrom_logits, --class_names, or --bit_depth=8."
    assert translate_arguments(message) == expected
