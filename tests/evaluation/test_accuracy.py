import numpy as np
import pytest

from keras_fact.adaptation.network_fitter import NetworkFitter
from keras_fact.evaluation import estimate_accuracy
from keras_fact.selection.estimates import estimate_from_agreement, estimate_with_labels
from tests.helpers import compute_accuracy, create_blobs, get_trained_blob_classifier


def test_equal_weights_give_the_roots_of_wilsons_equation():
    value, *bounds = estimate_with_labels(np.arange(20) < 15, np.full(20, 3.0))
    assert value == 0.75
    assert [20 * (0.75 - p) ** 2 / (p * (1 - p)) for p in bounds] == pytest.approx([1.645**2] * 2)


def test_weights_correct_the_bias_of_unequally_likely_images():
    rng, is_disputed = np.random.default_rng(0), np.arange(1000) < 250
    is_correct = rng.random(1000) < np.where(is_disputed, 0.2, 0.9)
    probabilities = np.where(is_disputed, 17 / 250, 3 / 750)
    groups = (np.flatnonzero(is_disputed), 17), (np.flatnonzero(~is_disputed), 3)
    draws = [
        np.concatenate([rng.choice(rows, count, replace=False) for rows, count in groups])
        for _ in range(300)
    ]

    def compute_coverage(weights):
        intervals = [estimate_with_labels(is_correct[rows], weights[rows]) for rows in draws]
        return np.mean([x.low <= is_correct.mean() <= x.high for x in intervals])

    assert compute_coverage(1 / probabilities) >= 0.88
    assert compute_coverage(np.ones(1000)) < 0.2


def test_a_cross_validation_allows_for_the_labels_that_its_folds_lacked():
    plain, folded = (estimate_with_labels(np.arange(60) < 30, np.ones(60), x) for x in (1, 2 / 3))
    assert folded[:2] == plain[:2]
    assert 1 - folded.high == pytest.approx(2 / 3 * (1 - plain.high))


def test_a_wide_interval_says_so():
    classes = np.arange(100) % 2
    assert "too wide" in str(estimate_from_agreement(classes, [0 * classes]))
    assert "too wide" not in str(estimate_from_agreement(classes, [classes]))


@pytest.mark.slow
def test_the_interval_covers_the_accuracy_with_and_without_a_shift(monkeypatch):
    model, (x, y) = get_trained_blob_classifier(), create_blobs([1] * 4, 200, seed=1)
    validation_data = create_blobs([1] * 4, 200, seed=2)
    shifted = estimate_accuracy(model, 0.2 * x + 2, validation_data, steps=16)
    assert shifted.low <= compute_accuracy(model, 0.2 * x + 2, y) <= shifted.high < 0.9
    monkeypatch.delattr(NetworkFitter, "fit_to_labels")
    unshifted = estimate_accuracy(model, x, validation_data)
    assert 0.95 < unshifted.low <= compute_accuracy(model, x, y) <= unshifted.high + 1e-9
