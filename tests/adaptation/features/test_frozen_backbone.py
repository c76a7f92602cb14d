import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.adaptation.features.extractor import FrozenBackbone, find_linear_head
from keras_fact.cli import commands
from keras_fact.cli.options import Options
from keras_fact.models import OutputSpec, inference
from tests.helpers import (
    assert_close,
    compute_accuracy,
    create_blobs,
    needs_tensorflow,
    write_blob_images,
)

SOURCE = create_blobs([1] * 4, 200)
# A bright first corner, which the source's head takes for the first class.
TARGET_IMAGES, TARGET_LABELS = create_blobs([1] * 4, 300, seed=1)
TARGET_IMAGES[:, :4, :4] += 1.2


def create_frozen_model(scale=1.0, head=None):
    projection = layers.Dense(12, kernel_initializer=keras.initializers.Orthogonal(seed=0))
    stack = [layers.Rescaling(scale), layers.AveragePooling2D(2), layers.Flatten(), projection]
    backbone = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    backbone.trainable = False
    return keras.Sequential([keras.Input((8, 8, 1)), backbone, *(head or [layers.Dense(4)])])


def create_backbone(model):
    return FrozenBackbone(model, OutputSpec.from_model(model), (8, 8, 1))


@pytest.fixture
def extracted_counts(monkeypatch):
    counts, predict = [], inference.predict_outputs
    monkeypatch.setattr(
        inference, "predict_outputs", lambda m, x: counts.append(len(x)) or predict(m, x)
    )
    return counts


def test_only_a_trainable_dense_that_gives_the_outputs_is_a_linear_head():
    for head in [layers.Dense(4, "softmax")], [layers.Dense(4), layers.Softmax()]:
        assert find_linear_head(create_frozen_model(head=head)) is head[0]
    for head in (
        [layers.Dense(8), layers.Dense(4)],
        [layers.Dense(4), layers.Rescaling(2.0)],
        [layers.Dense(4, "sigmoid")],
        [layers.Dense(4, trainable=False)],
        [layers.Dense(1)],
    ):
        assert find_linear_head(create_frozen_model(head=head)) is None


def test_features_are_reused_only_for_the_same_pixels_weights_and_graph(extracted_counts):
    images, model = TARGET_IMAGES[:10], create_frozen_model()
    first = create_backbone(model).extract_features(images[:6])
    second = create_backbone(create_frozen_model()).extract_features(images)
    assert extracted_counts == [6, 4]
    assert_close(second, model.layers[0](images))
    np.testing.assert_array_equal(first, second[:6])

    assert_close(create_backbone(create_frozen_model(2.0)).extract_features(images), 2 * second)
    model.layers[0].layers[-1].bias.assign(np.ones(12))
    assert_close(create_backbone(model).extract_features(images), second + 1)


def test_a_setting_that_the_probe_images_do_not_reach_is_part_of_the_key():
    images = np.full((2, 8, 8, 1), 1e5, "float32")
    for max_value in None, 5000:
        model = create_frozen_model(head=[layers.ReLU(max_value), layers.Dense(4)])
        expected = np.clip(model.layers[0](images), 0, max_value)
        assert_close(create_backbone(model).extract_features(images), expected)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_compare_reports_the_scores_of_its_models_and_a_repeat_extracts_nothing(
    activation, extracted_counts
):
    model = create_frozen_model(head=[layers.Dense(4, activation)])
    weights, target = model.get_weights(), (TARGET_IMAGES, TARGET_LABELS)
    result = kf.compare(model, SOURCE, target, class_prior=[1] * 4)
    accuracies = {row["method"]: row["accuracy"] for row in result.rows}
    assert accuracies["source only"] < 0.6
    assert accuracies[result.recommended] > 0.95
    for name, candidate in result.models.items():
        assert compute_accuracy(kf.fold(candidate), *target) == pytest.approx(accuracies[name])
    assert all(map(np.array_equal, weights, model.get_weights()))

    extracted_counts.clear()
    assert kf.compare(model, SOURCE, target, class_prior=[1] * 4).rows == result.rows
    assert extracted_counts == []


def test_a_trained_head_is_the_baseline_and_adapts_with_a_support_set():
    trained = kf.compare(create_frozen_model(), SOURCE, SOURCE[0]).models["source only"]
    baseline = kf.compare(trained, SOURCE, TARGET_IMAGES).models["unchanged"]
    assert_close(baseline(TARGET_IMAGES), trained(TARGET_IMAGES))
    adapted = kf.adapt(trained, TARGET_IMAGES, support_set=(TARGET_IMAGES[:20], TARGET_LABELS[:20]))
    assert compute_accuracy(adapted, TARGET_IMAGES, TARGET_LABELS) > 0.95


def test_a_label_outside_the_outputs_is_refused():
    with pytest.raises(ValueError, match=r"has 4 classes, but .* labels from 1 to 4"):
        kf.compare(create_frozen_model(), (SOURCE[0], SOURCE[1] + 1), TARGET_IMAGES)


@needs_tensorflow
@pytest.mark.parametrize("target", [None, "source"])
def test_the_command_line_fits_and_saves_the_head(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    write_blob_images(tmp_path / "source", "abcd")
    create_frozen_model().save("frozen.keras")
    commands.run_command(
        Options("train", ["source"], target, output="out", model="frozen.keras", scale=1.0)
    )
    commands.run_command(
        Options("evaluate", target="source", output="out", model="out/model.keras")
    )
    assert json.loads(Path("out/evaluation.json").read_text())["accuracy"] > 0.95
    assert not json.loads(Path("out/metrics.json").read_text())["histories"]
