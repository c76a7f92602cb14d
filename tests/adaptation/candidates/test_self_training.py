"""The model has no normalization, so that only gradient steps can undo a shift."""

import contextlib

import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.adaptation.candidates import generate_baseline, self_training
from keras_fact.adaptation.network_fitter import NetworkFitter
from keras_fact.adaptation.pipeline import generate_candidates
from keras_fact.adaptation.problem import create_problem
from tests.helpers import (
    assert_close,
    compute_accuracy,
    create_blobs,
    create_corner_classifier,
    create_mirrored_strategy,
    needs_tensorflow,
    to_numpy,
)

pytestmark = pytest.mark.slow
GENERATORS = generate_baseline, self_training.generate_self_trained
SETTINGS = {"steps": 96, "learning_rate": 0.03}
# A bright first corner, which the model takes for the first class.
IMAGES, LABELS = create_blobs([1] * 4, 256, seed=1)
IMAGES[:, :4, :4] += 1.2


@pytest.mark.parametrize(
    ("source", "replica_count"),
    [(create_blobs([1] * 4), 1), pytest.param(None, 2, marks=needs_tensorflow)],
    ids=["with the source", "mirrored"],
)
def test_the_source_prior_recovers_the_classes_that_a_shift_has_hidden(source, replica_count):
    settings = {"steps": 32, "learning_rate": 0.1}
    is_mirrored = replica_count > 1
    with create_mirrored_strategy(2).scope() if is_mirrored else contextlib.nullcontext():
        frozen = layers.Conv2D(1, 1, use_bias=False, kernel_initializer="ones", trainable=False)
        model = create_corner_classifier(range(4), frozen, layers.Conv2D(1, 1, use_bias=False))
        model.layers[1].kernel.assign(np.ones((1, 1, 1, 1)))
        problem = create_problem(model, source, IMAGES, **settings)
        candidates = generate_candidates(problem, GENERATORS)
    adapted = candidates["self-training, source prior"].network
    assert compute_accuracy(model, IMAGES, LABELS) < 0.4
    assert compute_accuracy(adapted, IMAGES, LABELS) > 0.9
    assert not adapted.layers[0].trainable
    assert_close(adapted.layers[0].kernel, frozen.kernel, 0)


def test_a_given_prior_bounds_the_classes_and_a_repeat_trains_nothing(tmp_path, monkeypatch):
    images, _ = create_blobs([1, 1, 0, 0], 128, seed=1)

    def generate(**arguments):
        arguments = SETTINGS | {"class_prior": {0: 1, 3: 1}, "backup_dir": tmp_path} | arguments
        problem = create_problem(create_corner_classifier(range(4)), None, images, **arguments)
        return generate_candidates(problem, GENERATORS)["self-training, given prior"]

    first = generate()
    classes = to_numpy(first.network(images)).argmax(1)
    assert_close(np.bincount(classes, minlength=4) / 128, np.array([0.5, 0, 0, 0.5]), 0.06)

    with monkeypatch.context() as patch:
        patch.setattr(NetworkFitter, "_train", lambda *_: pytest.fail("It trained again."))
        second = generate(support_set=(images[:4], np.full(4, 2)))
    assert_close(second.network.get_weights(), first.network.get_weights(), 0)
    with pytest.raises(FileExistsError, match="settings"):
        generate(class_prior=[1, 0, 0, 3])


def test_a_binary_model_learns_from_augmented_images():
    """The weight of a pixel that is 0 in all clean images only changes under augmentation."""
    stack = [keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(1, "sigmoid")]
    model, images = keras.Sequential(stack), np.zeros((64, 8, 8, 1), "float32")
    images[:, 3:5, 3:5] = np.where(np.arange(64) % 2, 1, -1)[:, None, None, None]
    model.set_weights([images[1].reshape(-1, 1), np.zeros(1)])
    problem = create_problem(model, None, images, steps=20, learning_rate=0.01)
    adapted = generate_candidates(problem)["self-training, any prior"].network
    assert np.abs(to_numpy(adapted.layers[-1].kernel).reshape(8, 8)[2, 3:5]).min() > 0.01
