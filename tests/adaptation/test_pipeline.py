"""The pipeline, with stub generators whose linear models need no training."""

import keras
import numpy as np
import pytest
from scipy.special import softmax

from keras_fact.adaptation.candidate import Candidate, HeldOut
from keras_fact.adaptation.candidates import generate_baseline
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.recipe import Recipe
from tests.helpers import (
    compute_accuracy,
    create_blob_classifier,
    create_blobs,
    create_corner_classifier,
    to_numpy,
)

IMAGES, LABELS = create_blobs([1] * 4, 200, seed=1)
SUPPORT_SET = IMAGES[:20], LABELS[:20]
CORRECT, SWAPPED, REVERSED = [0, 1, 2, 3], [1, 0, 2, 3], [3, 2, 1, 0]


def create_stub(name, order, held_out_order=None):
    """With `held_out_order`, it has learned the support set, and its folds had that order."""
    folds = held_out_order and create_corner_classifier(held_out_order)
    held_out = folds and HeldOut(softmax(to_numpy(folds(SUPPORT_SET[0])), axis=1), 2 / 3)
    return lambda *_: [Candidate(name, create_corner_classifier(order), held_out=held_out)]


def run_stubs(*generators, **arguments):
    problem = create_problem(create_corner_classifier(SWAPPED), None, IMAGES, **arguments)
    return run_pipeline(problem, [generate_baseline, *generators])


def test_each_generator_gets_the_earlier_candidates_and_names_are_distinct():
    seen = []
    run_stubs(create_stub("a", CORRECT), lambda _, candidates: seen.extend(candidates) or [])
    assert seen == ["unchanged", "a"]
    with pytest.raises(ValueError, match="different names"):
        run_stubs(create_stub("unchanged", CORRECT))


def test_test_labels_score_each_model_and_do_not_affect_the_choice():
    result = run_stubs(create_stub("a", CORRECT), test=(IMAGES, LABELS))
    assert (result.recommended, result.is_decided) == ("unchanged", False)
    expected = {name: compute_accuracy(x, IMAGES, LABELS) for name, x in result.models.items()}
    assert {row["method"]: row["accuracy"] for row in result.rows} == expected
    assert expected["a"] > 0.95 > 0.6 > expected["unchanged"]
    assert result.rows[1]["changed_share"] == pytest.approx(np.mean(LABELS < 2), abs=0.02)
    assert "Verdict: label more. The choice is undecided" in str(result)


def test_a_support_set_decides_and_is_left_out_of_the_score():
    test = IMAGES, np.concatenate([3 - LABELS[:20], LABELS[20:]])
    stubs = create_stub("reversed", REVERSED), create_stub("correct", CORRECT)
    result = run_stubs(*stubs, support_set=SUPPORT_SET, test=test)
    assert (result.recommended, result.is_decided) == ("correct", True)
    assert [row["support_accuracy"] for row in result.rows] == [1, np.mean(LABELS[:20] > 1), 0]
    expected = compute_accuracy(result.models["correct"], IMAGES[20:], LABELS[20:])
    assert result.rows[0]["accuracy"] == expected
    assert all(x["estimated_accuracy"] == x["support_accuracy"] for x in result.rows)


def test_a_test_set_that_is_all_support_set_has_no_score():
    rows = run_stubs(support_set=SUPPORT_SET, test=SUPPORT_SET).rows
    assert {row["accuracy"] for row in rows} == {None}


@pytest.mark.parametrize(("held_out_order", "expected"), [(CORRECT, "learned"), (SWAPPED, "a")])
def test_a_candidate_that_learned_the_labels_is_judged_by_its_folds(held_out_order, expected):
    stubs = create_stub("a", CORRECT), create_stub("learned", CORRECT, held_out_order)
    result = run_stubs(*stubs, support_set=SUPPORT_SET)
    assert result.recommended == expected
    is_correct = np.take(held_out_order, LABELS[:20]) == LABELS[:20]
    assert result.estimates["learned"].value == is_correct.mean()


@pytest.mark.parametrize(
    ("order", "min_accuracy", "expected"),
    [
        (CORRECT, None, "deploy"),
        (CORRECT, 0.8, "deploy"),
        (CORRECT, 0.99, "label more"),
        (REVERSED, None, "keep"),
        (REVERSED, 0.9, "not good enough"),
    ],
)
def test_the_verdict_follows_the_labels_and_the_bar(order, min_accuracy, expected):
    result = run_stubs(create_stub("a", order), support_set=SUPPORT_SET, min_accuracy=min_accuracy)
    assert result.verdict == expected


def test_a_model_that_predicts_one_class_is_replaced_and_never_deployed():
    collapsed = create_corner_classifier([0, 0, 0, 0])
    collapsed.layers[-1].bias.assign([9.0, 1, 1, 1])
    problem = create_problem(collapsed, None, IMAGES)
    result = run_pipeline(problem, [generate_baseline, create_stub("a", REVERSED)])
    assert (result.recommended, result.verdict) == ("a", "label more")
    result = run_pipeline(problem, [generate_baseline])
    assert "one class" in result.reason


def test_review_images_cover_the_classes_and_leave_out_the_labeled_ones():
    result = run_stubs(create_stub("a", CORRECT), support_set=SUPPORT_SET)
    indices = result.select_review_indices(36)
    assert len(set(indices)) == 36
    assert indices.min() >= 20
    np.testing.assert_allclose(np.bincount(LABELS[indices]), np.bincount(LABELS[20:]) / 5, atol=1.5)
    assert set(result.get_review_weights(indices)) == {1}


def test_a_repeated_image_counts_once_with_its_last_label():
    images, labels = IMAGES[[0, 1, 0]], np.array([3, 2, 1])
    assert run_stubs(support_set=(images, labels)).task.support.labels.tolist() == [2, 1]


def test_models_of_one_shape_and_another_activation_get_their_own_predictions():
    stack = [keras.Input((8, 8, 1)), keras.layers.Rescaling(-1.0), keras.layers.Flatten()]
    negated = keras.Sequential([*stack, keras.layers.Dense(4)])
    negated.set_weights(create_corner_classifier(CORRECT).get_weights())
    result = run_stubs(lambda *_: [Candidate("negated", negated)], test=(IMAGES, LABELS))
    assert result.rows[1]["accuracy"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["MEK"]}, "no method 'MEK'"),
        ({"methods": ["MEC", "mec"]}, "different names"),
        ({"methods": {"unchanged": "MEC"}}, "different names"),
        ({"methods": ["MEC"], "source": None}, "Pass `source`"),
        ({"class_prior": [1, 1]}, "each of the model's 4 classes"),
        ({"support_set": (IMAGES[:2], [0, 4])}, "from 0 to 3"),
        ({"min_accuracy": 90}, "`min_accuracy`"),
        ({"foundation_model": "preset", "target": None}, "needs a `target`"),
        ({"steps": 0}, "`steps`"),
        ({"steps": -1, "source": None}, "`steps`"),
        ({"test": IMAGES}, "needs labels"),
        ({"target": {"north": IMAGES}}, "one target"),
        ({"target": IMAGES[:3], "source": None}, "at least 16 images"),
        ({"target": np.full((20, 8, 8, 1), np.nan), "source": None}, "NaN"),
    ],
)
def test_invalid_arguments_raise_before_training(arguments, message, monkeypatch):
    monkeypatch.delattr(Recipe, "train")
    arguments = {"source": create_blobs([1] * 4), "target": IMAGES} | arguments
    with pytest.raises(ValueError, match=message):
        create_problem(create_blob_classifier(), **arguments)
