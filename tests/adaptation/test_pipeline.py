"""The pipeline, with stub generators whose linear models need no training."""

import keras
import numpy as np
import pytest

from keras_fact.adaptation.candidate import Candidate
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


def create_stub(name, order, learned_order=None):
    def learn_support_set():
        return create_corner_classifier(learned_order), {"loss": [0.0]}

    resume = learned_order and learn_support_set
    return lambda *_: [Candidate(name, create_corner_classifier(order), learn_support_set=resume)]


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
    assert "Recommended: unchanged. The choice is undecided" in str(result)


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


@pytest.mark.parametrize(
    ("learned_order", "expected"), [(CORRECT, "a, with the support set"), (REVERSED, "a")]
)
def test_only_the_winner_learns_the_labels_and_is_replaced_unless_it_gets_worse(
    learned_order, expected
):
    stubs = create_stub("a", CORRECT, learned_order), create_stub("b", REVERSED, CORRECT)
    result = run_stubs(*stubs, support_set=SUPPORT_SET)
    assert list(result.models) == ["unchanged", "a", "b", "a, with the support set"]
    assert result.recommended == expected
    assert result.estimates[expected] == result.estimates["a"]
    unscored = [row["method"] for row in result.rows if row["support_accuracy"] is None]
    assert unscored == ["a, with the support set"]


def test_review_images_are_mostly_disputed_and_their_weights_cover_the_target():
    result = run_stubs(create_stub("a", CORRECT))
    indices = result.select_review_indices()
    classes = [to_numpy(x(IMAGES[indices])).argmax(1) for x in result.models.values()]
    assert len(set(indices)) == 20
    assert np.mean(np.not_equal(*classes)) >= 0.75
    assert result.get_review_weights(indices).sum() == pytest.approx(200, rel=0.3)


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
