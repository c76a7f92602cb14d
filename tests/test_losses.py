import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_fact import losses
from tests import reference
from tests.helpers import assert_close, compute_gradient, to_numpy

# Each function takes the logits to differentiate with respect to, then the other view's logits.
CASES = {
    "entropy": (lambda a, b: losses.entropy(a), lambda a, b: reference.compute_entropy(a)),
    "consensus": (losses.min_entropy_consensus, reference.compute_consensus),
    "kl": (
        lambda a, b: losses.softened_kl_divergence(b, a),
        lambda a, b: reference.compute_softened_kl(b, a),
    ),
    "squared": (lambda a, b: losses.squared_difference(b, a), reference.compute_squared_difference),
    "coral": (losses.covariance_distance, reference.compute_coral),
}


@pytest.mark.parametrize("name", CASES)
@given(st.integers(0, 2**31), st.integers(2, 9), st.sampled_from([0.01, 1, 20]))
def test_values_match_the_formula(name, seed, class_count, scale):
    compute_loss, compute_expected = CASES[name]
    logits = np.float32(scale * np.random.default_rng(seed).normal(size=(2, 4, class_count)))
    assert_close(compute_loss(*logits), compute_expected(*logits))


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    compute_loss, compute_expected = CASES[name]
    a, b = np.float32(3 * np.random.default_rng(0).normal(size=(2, 4, 5)))
    assert_close(
        compute_gradient(lambda x: ops.sum(compute_loss(x, b)), a),
        reference.estimate_gradient(lambda x: compute_expected(x, b).sum(), a),
    )


@pytest.mark.parametrize("name", CASES)
def test_extreme_half_precision_logits_stay_finite(name):
    logits = np.float16([[6e4, -6e4, 0]])
    assert np.isfinite(to_numpy(CASES[name][0](logits, -logits))).all()


@given(st.integers(0, 2**31), st.integers(2, 9), st.sampled_from([0.01, 1, 8]))
def test_class_confusion_and_its_gradient_match_the_formula(seed, class_count, scale):
    logits = np.float32(scale * np.random.default_rng(seed).normal(size=(4, class_count)))
    assert_close(losses.class_confusion(logits), reference.compute_class_confusion(logits))
    assert_close(
        compute_gradient(losses.class_confusion, logits),
        reference.estimate_gradient(lambda x: reference.compute_class_confusion(x, logits), logits),
    )
