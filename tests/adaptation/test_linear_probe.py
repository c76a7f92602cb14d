import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_fact.adaptation import linear_probe as probe
from tests.helpers import assert_close, compute_accuracy, create_blob_classifier, create_blobs


@given(st.integers(0, 999), st.sampled_from([1e-3, 1, 1e3]))
def test_logits_are_invariant_to_feature_scale_offset_and_zero_weight_rows(seed, scale):
    rng, one_hot = np.random.default_rng(seed), np.eye(3)[np.arange(30) % 3]
    rows = rng.normal(size=(30, 8)) + one_hot @ rng.normal(size=(3, 8))
    kernel, bias = probe.fit_ridge_classifier(rows[:21], one_hot[:21], np.ones(21))
    logits = rows @ kernel + bias
    assert_close(np.mean(np.sum(logits * one_hot, axis=1)[:21]), np.log(3) + 1.5)

    transformed_rows = scale * (rows + 50)
    kernel, bias = probe.fit_ridge_classifier(
        transformed_rows, one_hot, np.float32(np.arange(30) < 21)
    )
    assert_close(transformed_rows @ kernel + bias, logits, 1e-4)


@pytest.mark.slow
def test_initialize_head_fits_only_an_untrained_head():
    model, (x, y) = create_blob_classifier(), create_blobs([1, 1, 1, 1], 256)
    for _ in range(30):
        model(x, training=True)
    initial_weights = model.get_weights()
    probe.initialize_head(model, zip(np.split(x, 4), np.split(y, 4), strict=True), batch_size=64)
    assert compute_accuracy(model, x, y) > 0.85
    assert_close(model.get_weights()[:-2], initial_weights[:-2], 0)

    fitted_weights = model.get_weights()
    probe.initialize_head(model, [(x, 3 - y)], batch_size=64)
    assert_close(model.get_weights(), fitted_weights, 0)


def test_constant_features_leave_the_head_unchanged():
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2)])
    initial_weights = model.get_weights()
    probe.initialize_head(model, [(np.ones((8, 5), "float32"), np.arange(8) % 2)], batch_size=64)
    assert_close(model.get_weights(), initial_weights, 0)
