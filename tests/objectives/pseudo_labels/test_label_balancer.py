import numpy as np
import pytest

from keras_fact.objectives.pseudo_labels.label_balancer import LabelBalancer
from tests import reference
from tests.helpers import assert_close, to_numpy


def compute_converged_labels(source_prior, target_logits, class_prior=None):
    balancer = LabelBalancer(len(source_prior))
    source, target = np.log([source_prior] * 4), np.log(reference.compute_softmax(target_logits))
    for _ in range(30):
        labels = balancer.balance_labels(np.float32(source), np.float32(target), 1.0, class_prior)
    return np.exp(to_numpy(labels))


def create_logits(*class_biases):
    return np.random.default_rng(0).normal(size=(200, len(class_biases))) + class_biases


def test_labels_within_the_prior_bounds_are_only_sharpened():
    target = create_logits(0.4, 0, 0)
    assert_close(
        compute_converged_labels([0.6, 0.2, 0.2], target),
        reference.compute_softmax(target / 0.2),
        1e-4,
    )


def test_a_class_at_nearly_twice_its_source_frequency_is_not_reweighted():
    classes = np.repeat(np.arange(10), [19, *[9] * 9])
    target = np.eye(10)[classes] + 0.3 * np.eye(10)[(classes + 1) % 10]
    assert_close(
        compute_converged_labels([0.1] * 10, target), reference.compute_softmax(target / 0.2), 1e-4
    )


def test_an_underpredicted_class_is_assigned_its_most_probable_images():
    target = create_logits(0, 0, -2)
    labels = compute_converged_labels([1 / 3] * 3, target)
    assert labels.mean(0)[2] == pytest.approx(1 / 3 / 1.5, abs=0.01)
    margins, is_assigned = target[:, 2] - target[:, :2].max(1), labels.argmax(1) == 2
    assert margins[is_assigned].min() > np.median(margins[~is_assigned])


@pytest.mark.parametrize("prior_origin", ["source", "guard"])
def test_a_class_with_a_low_prior_is_not_upweighted(prior_origin):
    imbalanced_prior, target = np.float32([0.95, 0.05]), create_logits(2.2, 0)
    labels = (
        compute_converged_labels(imbalanced_prior, target)
        if prior_origin == "source"
        else compute_converged_labels([0.5] * 2, target, imbalanced_prior)
    )
    assert labels.mean(0)[1] < 0.1
