import importlib.util
import json

import keras
import pytest

from keras_fact.cli import commands
from keras_fact.cli.options import Options
from keras_fact.data import from_folders, pair
from keras_fact.scoring.metrics import score_model
from tests.helpers import create_blob_classifier, create_trainer, fit_model, write_blob_images

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow") is not None, reason="needs JAX without TensorFlow"
)


@pytest.mark.slow
def test_compare_runs_from_directories_to_a_model_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blob_images(tmp_path / "source", "abcd")
    write_blob_images(tmp_path / "target", "abcd", scale=10, offset=200)
    create_blob_classifier().save("start.keras")
    settings = {"model": "start.keras", "methods": ["MEC"], "steps": 150, "output": "out"}
    commands.run_command(Options("compare", ["source"], "target", **settings))

    filenames = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert filenames == [
        ".checkpoints",
        ".keras-fact",
        "metrics.json",
        "model.keras",
        "report.html",
        "review.csv",
        "source_model",
    ]
    best_row = json.loads((tmp_path / "out" / "metrics.json").read_text())["methods"][0]
    model, target = (
        keras.saving.load_model("out/model.keras"),
        from_folders("target", 8, channels=1),
    )
    assert best_row["method"] != "source only"
    assert score_model(model, target).accuracy == best_row["accuracy"] > 0.9


def test_pair_is_a_py_dataset_that_reshuffles_after_each_epoch(tmp_path):
    source = from_folders(write_blob_images(tmp_path, "abcd", count=20), 8, channels=1)
    batches = pair(source, source, 5)
    assert sorted(label for _, labels in batches for label in labels) == [y for _, y in source]
    first_labels = batches[0][1].tolist()
    trainer = create_trainer(create_blob_classifier())
    fit_model(trainer, batches, epochs=2)
    assert trainer.optimizer.iterations.numpy() == 8
    assert batches[0][1].tolist() != first_labels
