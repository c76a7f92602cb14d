"""Files that earlier releases saved load with all their state. `tests/released` holds them."""

import dataclasses
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.cli import commands
from keras_fact.cli.options import Options
from keras_fact.cli.sites import split_sites
from keras_fact.models import get_metadata, get_whitening_layers
from keras_fact.objectives import DANN, FACT, MEC
from tests.helpers import (
    ROOT,
    assert_close,
    create_blob_classifier,
    create_blobs,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_values,
    needs_tensorflow,
)

RELEASED_DIRECTORY = ROOT / "tests" / "released"


def read_expected(name):
    return json.loads((RELEASED_DIRECTORY / f"{name}.json").read_text())


def compute_norms(variables):
    return [np.abs(value).sum() for value in get_values(variables)]


def assert_trainer_restored(trainer, expected):
    x = create_paired_batch()[0]["target"]
    assert_close(trainer(x), np.array(expected["student"]))
    assert_close(trainer.teacher_model()(x), np.array(expected["teacher"]))
    assert_close(trainer.run_state.progress, expected["progress"])
    if "state" in expected:
        _, mec, dann = trainer.objectives
        owners = {"teacher": trainer.teacher, "run_state": trainer.run_state, "dann": dann}
        owners |= {"balancer": mec.pseudo_labeler.balancer, "memory": mec.pseudo_labeler.memory}
        actual = {name: compute_norms(owner.weights) for name, owner in owners.items()}
        actual["guard"] = compute_norms(trainer.guard.weights)
        # In 0.5.1, the guard's later variables belonged to removed parts. Its fifth is a prior.
        assert_close(actual, expected["state"] | {"guard": [*expected["state"]["guard"][:4], 1]})
        assert min(actual["memory"] + actual["balancer"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(RELEASED_DIRECTORY.glob("*.keras")), ids=lambda x: x.stem)
def test_a_trainer_restores_its_outputs_and_training_state(path):
    trainer, expected = keras.saving.load_model(path), read_expected(path.stem)
    assert_trainer_restored(trainer, expected)
    assert_close(sum(compute_norms(trainer.optimizer.variables)), expected["optimizer"])
    trainer.run_eagerly = True  # One step takes less time than its trace.
    fit_model(trainer, *create_paired_batch())
    assert trainer.optimizer.iterations.numpy() == 4


@pytest.mark.parametrize("version", ["0.5.1", "0.6.0"])
def test_a_weights_file_restores_the_state_of_a_trainer(version):
    model = create_whitening_classifier(layers.Flatten(), layers.Dense(4))
    trainer = create_trainer(model, [FACT(), MEC(), DANN(units=4)], "adam", guard=True)
    trainer.load_weights(RELEASED_DIRECTORY / f"{version}.weights.h5")
    assert_trainer_restored(trainer, read_expected(version))


@pytest.mark.parametrize("suffix", ["keras", "weights.h5"])
def test_a_model_that_version_0_5_1_converted_counts_as_trained(suffix):
    path, images = (
        RELEASED_DIRECTORY / "0.5.1-converted" / f"model.{suffix}",
        create_blobs([1] * 4)[0],
    )
    if suffix == "keras":
        model = keras.saving.load_model(path)
    else:
        model = kf.convert(create_blob_classifier(), images)
        model.load_weights(path)
    assert_close(model(images[:8]), np.array(read_expected("0.5.1-converted/outputs")), 1e-4)
    assert [x.updates.numpy().tolist() for x in get_whitening_layers(model)] == [[100, 0]] * 2


@pytest.mark.parametrize(
    ("saved", "expected"),
    [([27, 7], [100, 7]), ([20, 7], [100, 7]), ([20, 20], [20, 20]), ([220, 200], [220, 200])],
    ids=["converted and trained", "converted and frozen", "new network", "long run"],
)
def test_only_the_update_counts_of_a_converted_model_are_migrated(saved, expected):
    layer, store = kf.layers.DomainWhitening(), {}
    layer.build((None, 4))
    layer.updates.assign(saved)
    layer.save_own_variables(store)
    layer.load_own_variables(store)
    assert layer.updates.numpy().tolist() == expected


@pytest.mark.parametrize("name", ["converted", "frozen", "segmentation"])
def test_a_model_of_version_0_6_0_restores_its_outputs_weights_and_metadata(name):
    model = keras.saving.load_model(RELEASED_DIRECTORY / "0.6.0-models" / f"{name}.keras")
    expected = read_expected(f"0.6.0-models/{name}")
    assert_close(model(np.float32(expected["images"])), np.array(expected["outputs"]), 1e-4)
    assert_close(compute_norms(model.weights), expected["state"])
    metadata = json.loads(json.dumps(dataclasses.asdict(get_metadata(model))))
    del expected["metadata"]["unknown_threshold"]  # Its feature no longer exists.
    assert metadata == expected["metadata"] | {"learned_images": []}


@pytest.mark.slow
@needs_tensorflow
def test_a_review_that_version_0_6_0_started_continues_with_its_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED_DIRECTORY / "0.6.0-review", tmp_path / "data"))
    images = np.uint8(np.clip(10 * create_blobs([1] * 4, 8, seed=3)[0] + 200, 0, 255))
    outputs = keras.saving.load_model("result/model.keras")(images)
    assert_close(outputs, np.array(read_expected("0.6.0-review")), 1e-4)

    # The file has absolute paths, and labels in 12 of its 20 rows.
    review_path = Path("result/review.csv")
    content = review_path.read_bytes().replace(b"/data/", bytes(Path.cwd()) + b"/")
    review_path.write_bytes(content)
    settings = {"class_names": ["10", "2", "ant", "Zebra"], "steps": 8, "labelled": False}
    options = Options("adapt", model="start.keras", output="result", **settings)
    commands.run_sites(split_sites(options, ["target"], [str(review_path)]))
    assert "12 labels" in json.loads(Path("result/metrics.json").read_text())["reason"]
    assert Path("result/reviews/1.csv").read_bytes() == content
    assert Path("result/serving/2/saved_model.pb").exists()
