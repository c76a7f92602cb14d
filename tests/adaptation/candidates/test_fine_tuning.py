"""Targets on which no label-free candidate can be right."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.adaptation import symmetries
from keras_fact.adaptation.candidates import fine_tuning, foundation, generate_baseline
from keras_fact.adaptation.fine_tuner import FineTuner
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from tests.helpers import compute_accuracy, create_blobs, create_corner_classifier

IMAGES, LABELS = create_blobs([1] * 4, 200, seed=1)
SETTINGS = {"steps": 48, "learning_rate": 0.05}


def run_generator(generator, model, source, **arguments):
    problem = create_problem(model, source, IMAGES, **SETTINGS | arguments)
    return run_pipeline(problem, [generate_baseline, generator])


@pytest.mark.slow
def test_labels_are_learned_and_never_score_a_model_that_has_learned_them(monkeypatch, tmp_path):
    learned, fit = [], FineTuner.fit
    monkeypatch.setattr(FineTuner, "fit", lambda *x: learned.append(x[2].images) or fit(*x))
    model, support_set = create_corner_classifier([3, 2, 1, 0]), (IMAGES[:30], LABELS[:30])
    result = run_generator(fine_tuning.generate_fine_tuned, model, None, support_set=support_set)
    assert (result.recommended, result.verdict) == ("fine-tuning", "deploy")
    assert compute_accuracy(result.models["fine-tuning"], IMAGES[30:], LABELS[30:]) > 0.9
    # Each label is in the last run, and in all folds but one.
    assert list(map(len, learned)) == [20, 20, 20, 30]
    assert set(np.unique(np.concatenate(learned), axis=0, return_counts=True)[1]) == {3}

    result.models["fine-tuning"].save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="has learned every label"):
        kf.evaluation.estimate_accuracy(model, IMAGES, support_set=support_set)
    labels = np.concatenate([LABELS[:30], (LABELS[30:40] + 1) % 4])
    assert kf.evaluation.estimate_accuracy(model, IMAGES, support_set=(IMAGES[:40], labels))[0] == 0


@pytest.mark.slow
def test_cross_validation_finds_no_accuracy_in_random_labels():
    support_set = IMAGES[:24], np.random.default_rng(0).integers(4, size=24)
    model, generator = create_corner_classifier(range(4)), fine_tuning.generate_fine_tuned
    result = run_generator(generator, model, None, support_set=support_set, learning_rate=0.3)
    assert compute_accuracy(result.models["fine-tuning"], *support_set) > 0.75
    assert result.estimates["fine-tuning"].value < 0.5


@pytest.mark.slow
def test_a_foundation_model_teaches_a_model_that_reads_the_wrong_cue():
    # In the source, the last column of pixels also gives the class, and the model only reads that.
    images, labels = create_blobs([1] * 4, 200)
    images[np.arange(200), labels, -1] += 9
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(4)])
    model.set_weights([np.eye(64)[:, 7:32:8] / 4, np.ones(4)])
    stack = [layers.Cropping2D(1), layers.AveragePooling2D(3), layers.Flatten(), layers.Dense(8)]
    extractor = keras.Sequential([keras.Input((8, 8, 1)), *stack])
    result = run_generator(
        foundation.generate_student, model, (images, labels), foundation_model=extractor
    )
    old, new = (compute_accuracy(x, IMAGES, LABELS) for x in result.models.values())
    assert result.recommended == "foundation model's labels"
    assert old < 0.5 < 0.9 < new
    assert [x.value for x in result.estimates.values()] == pytest.approx([old, new], abs=0.06)
    assert extractor.trainable_weights


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([(slice(3, 5), slice(None)), (slice(2, 6), slice(None))], [True, True, False]),
        ([(slice(None), slice(2)), (slice(None), slice(6, 8))], [True, False, False]),
    ],
    ids=["thin or thick", "left or right"],
)
def test_only_flips_that_keep_every_class_are_found(patterns, expected):
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    templates = np.zeros((2, 8, 8, 1))
    for template, pattern in zip(templates, patterns, strict=True):
        template[pattern] = 1
    images = templates[labels] + rng.normal(0, 0.1, (80, 8, 8, 1))

    def predict_classes(x):
        return np.square(x[:, None] - templates).sum(axis=(2, 3, 4)).argmin(axis=1)

    found = [flip(images) for flip in symmetries.find_flips(images, predict_classes, None)]
    options = images[:, ::-1], images[:, :, ::-1], images.swapaxes(1, 2)
    assert [any(np.array_equal(x, y) for y in found) for x in options] == expected
