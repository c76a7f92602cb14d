import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_fact import selection
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.selection import Assumption, Choice, Predictions
from keras_fact.selection.evidence import compute_neighbor_kappa

CLASS_COUNT, IMAGE_COUNT = 6, 600


def create_predictions(assumption, classes, labels):
    """Return stable predictions of `classes`, in features that cluster by the true `labels`."""
    features = np.eye(CLASS_COUNT)[labels] + np.random.default_rng(0).normal(
        0, 0.1, (len(labels), 6)
    )
    probabilities = 0.9 * np.eye(CLASS_COUNT)[classes] + 0.1 / CLASS_COUNT
    return Predictions(assumption, probabilities, probabilities, find_neighbors(features))


def choose_without_labels(candidates):
    return selection.choose_candidate(selection.compute_unlabeled_gains(candidates))


def add_errors(labels, fraction):
    rng = np.random.default_rng(1)
    return np.where(rng.random(len(labels)) < fraction, rng.permutation(labels), labels)


@given(st.integers(0, 999))
def test_neighbor_kappa_matches_the_confusion_matrix_formula(seed):
    rng = np.random.default_rng(seed)
    classes, neighbors = rng.integers(3, size=30), rng.integers(30, size=(30, 4))
    joint = np.zeros((3, 3))
    for own, row in zip(classes, neighbors, strict=True):
        for other in row:
            joint[own, classes[other]] += 1 / 120
    chance = joint.sum(0) @ joint.sum(1)
    expected = (np.trace(joint) - chance) / (1.01 - chance)
    predictions = Predictions(Assumption.NONE, np.eye(3)[classes], None, neighbors)
    assert compute_neighbor_kappa(predictions, predictions) == pytest.approx(expected)


def test_a_candidate_that_makes_clusters_consistent_is_chosen():
    labels = np.arange(IMAGE_COUNT) % CLASS_COUNT
    candidates = [
        create_predictions(Assumption.NONE, add_errors(labels, 0.4), labels),
        create_predictions(Assumption.STYLE_SHIFT_ONLY, add_errors(labels, 0.15), labels),
        create_predictions(Assumption.SOURCE_PRIOR, labels, labels),
    ]
    assert choose_without_labels(candidates) == Choice(2, is_decided=True)


def test_a_candidate_that_splits_clusters_to_fill_absent_classes_is_refused():
    labels = np.arange(IMAGE_COUNT) % 3
    candidates = [
        create_predictions(Assumption.NONE, add_errors(labels, 0.1), labels),
        create_predictions(Assumption.SOURCE_PRIOR, np.arange(IMAGE_COUNT) % CLASS_COUNT, labels),
    ]
    assert choose_without_labels(candidates) == Choice(0, is_decided=False)


def test_nothing_is_supported_if_the_reference_finds_no_clusters():
    labels = np.arange(IMAGE_COUNT) % CLASS_COUNT
    candidates = [
        create_predictions(Assumption.NONE, add_errors(labels, 0.7), labels),
        create_predictions(Assumption.STYLE_SHIFT_ONLY, add_errors(labels, 0.5), labels),
        create_predictions(Assumption.SOURCE_PRIOR, labels, labels),
    ]
    assert choose_without_labels(candidates) == Choice(0, is_decided=False)


def test_equal_predictions_leave_nothing_to_decide():
    labels = np.arange(IMAGE_COUNT) % CLASS_COUNT
    candidates = [create_predictions(x, labels, labels) for x in list(Assumption)[:2]]
    assert choose_without_labels(candidates) == Choice(0, is_decided=True)


@pytest.mark.parametrize(("correct_counts", "expected"), [((5, 15), 1), ((15, 5), 0), ((9, 9), 1)])
def test_labels_overrule_the_label_free_choice_unless_they_tie(correct_counts, expected):
    probabilities = np.stack([np.eye(2)[np.int32(np.arange(20) >= x)] for x in correct_counts])
    scores = [selection.compute_label_score(x, np.zeros(20, int)) for x in probabilities]
    choice = selection.choose_candidate(np.array([0, 1]), scores)
    assert choice == Choice(expected, is_decided=True)


def test_early_statistics_replace_a_baseline_that_merges_classes_consistently():
    labels = np.arange(IMAGE_COUNT) % CLASS_COUNT
    candidates = [create_predictions(Assumption.NONE, labels % 3, labels % 3)]
    candidates += [create_predictions(x, labels, labels) for x in list(Assumption)[1:3]]
    assert choose_without_labels(candidates) == Choice(1, is_decided=True)


def test_a_given_prior_is_followed_only_if_the_baseline_contradicts_it():
    labels = np.arange(IMAGE_COUNT) % 2
    adapted = create_predictions(Assumption.GIVEN_PRIOR, add_errors(labels, 0.6), labels)
    for classes, expected in (2 * labels, 1), (labels, 0):
        candidates = [create_predictions(Assumption.NONE, classes, labels), adapted]
        gains = selection.compute_unlabeled_gains(candidates, np.array([0.5, 0.5, 0, 0, 0, 0]))
        assert gains.argmax() == expected


def test_labels_cannot_choose_a_collapsed_candidate():
    choice = selection.choose_candidate(np.array([-np.inf, -1]), [0.9, 0.1])
    assert choice.candidate_index == 1


@given(st.integers(0, 999), st.integers(1, 60))
def test_review_rows_are_distinct_equally_likely_and_proportional_to_the_classes(seed, count):
    rng = np.random.default_rng(seed)
    classes, fraction = rng.integers(3, size=50), min(count / 50, 1)
    rows = selection.sort_by_cluster(classes, rng.normal(size=(50, 4)))
    draws = np.array([selection.draw_review_rows(rows, count, rng) for _ in range(400)])
    assert {len(set(x)) for x in draws} == {min(count, 50)}
    np.testing.assert_allclose(np.bincount(draws.ravel(), minlength=50) / 400, fraction, atol=0.11)
    drawn_counts = np.bincount(classes[draws[0]], minlength=3)
    np.testing.assert_allclose(drawn_counts, fraction * np.bincount(classes, minlength=3), atol=1)


def test_deploy_is_rare_without_a_true_gain_and_usual_with_one():
    rng = np.random.default_rng(0)

    def compute_deploy_rate(accuracy):
        gains = 1.0 * (rng.random((400, 60)) < accuracy) - (rng.random((400, 60)) < 0.6)
        return np.mean([selection.decide_verdict(x, None, None)[0] == "deploy" for x in gains])

    assert compute_deploy_rate(0.6) < 0.08 < 0.8 < compute_deploy_rate(0.85)
    assert selection.decide_verdict(np.ones(4), None, None)[0] == "label more"
