import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_fact.adaptation.pseudo_labels import PriorBounds, create_labelers, scale_to_bounds


@given(st.integers(0, 999))
def test_scaling_meets_the_bounds_and_only_reweights_classes(seed):
    rng = np.random.default_rng(seed)
    labels, prior = rng.dirichlet([3, 1, 1, 1], 200), rng.dirichlet([5] * 4)
    scaled = scale_to_bounds(labels, bounds := PriorBounds.from_priors(prior, slack=1.2))
    assert np.all((bounds.lower - 1e-3 < scaled.mean(0)) & (scaled.mean(0) < bounds.upper + 1e-3))
    log_weights = np.log(scaled / (labels + 1e-8))
    assert np.ptp(log_weights - log_weights[:, :1], axis=0).max() < 1e-9


def test_a_class_with_a_prior_of_zero_gets_no_label():
    labels = scale_to_bounds(np.eye(3), PriorBounds.from_priors(np.array([0.5, 0.5, 0]), slack=1.1))
    np.testing.assert_allclose(labels, [[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]], atol=1e-6)


def test_neighbors_overrule_an_uncertain_prediction():
    probabilities = np.array([[0.4, 0.6], [0.9, 0.1], [0.9, 0.1]])
    labeler = create_labelers(2, None, None, is_frozen=False)[0]
    labels = labeler.create_labels(probabilities, np.array([[1, 2], [0, 2], [0, 1]]))
    assert labels.argmax(1).tolist() == [0, 0, 0]
