import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_fact.layers import DomainWhitening, domains
from keras_fact.layers.domains import Slice
from keras_fact.training.guard.whitening_hook import GuardHook, PriorEffect
from tests import reference
from tests.helpers import (
    assert_close,
    compute_gradient,
    create_labeled_batch,
    create_whitening_classifier,
    fit_model,
    needs_tensorflow,
    to_numpy,
)


def create_features(*shape, seed=0):
    """Return correlated channels with nonzero means."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape)
    return np.float32(x + 0.5 * np.roll(x, 1, axis=-1) + rng.normal(size=shape[-1]))


def call_with_domains(layer, *parts):
    with domains.use_scope(domains.TrainingScope([Slice(domain, len(x)) for domain, x in parts])):
        return to_numpy(layer(np.concatenate([x for _, x in parts]), training=True))


def infer_in_domain(layer, x, domain):
    with domains.use_scope(domains.InferenceScope(domains.get_slot(domain))):
        return to_numpy(layer(x))


@given(
    st.sampled_from([1, 2, 3, 4, 16, 80]),
    st.sampled_from([1, 2, 5, 34]),
    st.sampled_from([(400,), (20, 20), (8, 7, 9)]),
)
def test_values_match_the_formula(group_size, group_count, leading_shape):
    x = create_features(*leading_shape, group_size * group_count)
    layer = DomainWhitening(group_size)
    layer.build(x.shape)
    gamma, beta = create_features(2, group_size * group_count, seed=1)
    layer.gamma.assign(gamma)
    layer.beta.assign(beta)
    expected = gamma * reference.whiten_features(x, group_size) + beta
    assert_close(layer(x, training=True), expected, 1e-3)
    assert_close(layer(x[:2]), expected[:2], 1e-3)


def test_full_scale_multiplies_each_group_by_a_matrix():
    x, layer, scale = (
        create_features(30, 4),
        DomainWhitening(2, full_scale=True),
        create_features(2, 2, 2),
    )
    assert_close(layer(x, training=True), reference.whiten_features(x, 2))
    layer.gamma.assign(scale)
    expected = np.einsum("gij,ngj->ngi", scale, reference.whiten_features(x, 2).reshape(30, 2, 2))
    assert_close(layer(x, training=True), expected.reshape(30, 4))


def test_channels_first_matches_the_formula():
    x = create_features(6, 3, 5, 4)
    outputs = DomainWhitening(axis=1)(x.transpose(0, 3, 1, 2), training=True)
    assert_close(outputs, reference.whiten_features(x, 4).transpose(0, 3, 1, 2))


@pytest.mark.parametrize("group_size", [1, 2, 4])
def test_gradients_match_finite_differences(group_size):
    x, upstream_gradient, layer = (
        create_features(9, 4),
        create_features(9, 4, seed=1),
        DomainWhitening(group_size),
    )
    layer.build(x.shape)

    def compute_loss(z):
        outputs, _ = layer.stateless_call(
            layer.trainable_variables, layer.non_trainable_variables, z, training=True
        )
        return ops.sum(outputs * upstream_gradient)

    expected = reference.estimate_gradient(
        lambda z: (reference.whiten_features(z, group_size) * upstream_gradient).sum(), x
    )
    assert_close(compute_gradient(compute_loss, x), expected, 1e-4)


@pytest.mark.parametrize("slice_sizes", [(3, 3), (2, 4)])
@pytest.mark.parametrize("group_size", [1, 2])
def test_gradients_match_finite_differences_with_a_skewed_target(group_size, slice_sizes):
    layer = DomainWhitening(group_size, full_scale=True)
    layer.build((None, 5, 4))
    x, upstream_gradient, scale = (
        create_features(6, 5, 4),
        create_features(6, 5, 4, seed=1),
        create_features(4 // group_size, group_size, group_size),
    )
    shift, spread, source_weight = np.float32([1, -1, 0.5, 0]), np.float32([0.5, 2, 1, 0.8]), 0.3

    def compute_loss(z, gamma):
        hook = GuardHook({id(layer): PriorEffect(shift, spread)}, source_weight)
        with domains.use_scope(
            domains.TrainingScope(list(map(Slice, domains.DOMAINS, slice_sizes)), hook=hook)
        ):
            state = [gamma, layer.beta], layer.non_trainable_variables
            return ops.sum(layer.stateless_call(*state, z, training=True)[0] * upstream_gradient)

    def compute_expected_loss(z, gamma):
        source, target = np.split(z, [slice_sizes[0]])
        mean, covariance = reference.compute_moments(target, group_size)
        covariance /= spread.reshape(-1, group_size, 1) * spread.reshape(-1, 1, group_size)
        mean -= shift * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).ravel())
        covariance = (1 - source_weight) * covariance + source_weight * np.eye(group_size)
        whitened_target = reference.whiten_with_moments(
            target, (1 - source_weight) * mean, covariance
        )
        whitened = np.concatenate(
            [reference.whiten_features(source, group_size), whitened_target]
        ).reshape(30, -1, group_size)
        return (
            np.einsum("gij,ngj->ngi", gamma, whitened).reshape(x.shape) * upstream_gradient
        ).sum()

    assert_close(compute_loss(x, scale), compute_expected_loss(np.float64(x), scale), 1e-4)
    expected_gradient = reference.estimate_gradient(lambda z: compute_expected_loss(z, scale), x)
    assert_close(compute_gradient(lambda z: compute_loss(z, scale), x), expected_gradient, 1e-3)
    expected_gradient = reference.estimate_gradient(
        lambda g: compute_expected_loss(np.float64(x), g), scale
    )
    assert_close(compute_gradient(lambda g: compute_loss(x, g), scale), expected_gradient, 1e-3)


@pytest.mark.slow
@needs_tensorflow
@pytest.mark.parametrize(("group_size", "batch_size"), [(1, 6), (2, None), (4, 6), (8, 6)])
def test_a_compiled_layer_gives_the_same_values_and_gradients(group_size, batch_size):
    import tensorflow as tf

    x, layer = 1e3 + create_features(6, 19, 19, 8), DomainWhitening(group_size)
    upstream_gradient = create_features(*x.shape, seed=1)

    def compute_outputs_and_gradients(z):
        with tf.GradientTape() as tape:
            tape.watch(z)
            y = layer(z, training=True)
        return y, tape.gradient(y, [z, layer.gamma, layer.beta], tf.constant(upstream_gradient))

    eager = compute_outputs_and_gradients(tf.constant(x))
    traced = tf.function(compute_outputs_and_gradients).get_concrete_function(
        tf.TensorSpec((batch_size, *x.shape[1:]))
    )
    assert "_XlaMustCompile" in str(traced.graph.as_graph_def())
    assert_close(traced(tf.constant(x)), eager, 1e-3)
    assert_close(eager[0], reference.whiten_features(x, group_size), 1e-3)
    x[0, 0, 0, 0] = np.inf
    assert np.isnan(to_numpy(traced(tf.constant(x))[0])[1:]).any()


def test_each_slice_has_its_own_statistics_and_the_first_of_a_domain_is_kept():
    source, target, view = (
        create_features(5, 4, 4),
        3 * create_features(7, 4, 4, seed=1),
        create_features(7, 4, 4, seed=2),
    )
    layer = DomainWhitening(2)
    outputs = call_with_domains(layer, ("source", source), ("target", target), ("target", view))
    assert_close(
        outputs, np.concatenate([reference.whiten_features(x, 2) for x in (source, target, view)])
    )
    assert_close(
        infer_in_domain(layer, view, "source"), reference.whiten_features(view, 2, like=source)
    )
    assert_close(layer(view), reference.whiten_features(view, 2, like=target))


def test_moving_statistics_use_a_cumulative_mean_and_then_an_ema():
    layer, batches = (
        DomainWhitening(2, momentum=0.6),
        [create_features(9, 4, seed=i) for i in range(3)],
    )
    for batch in batches:
        layer(batch, training=True)
    batch_moments = zip(*(reference.compute_moments(batch, 2) for batch in batches), strict=True)
    for moving, (a, b, c) in zip(
        (layer.moving_mean, layer.moving_covariance), batch_moments, strict=True
    ):
        assert_close(moving, np.stack([0.6 * (a + b) / 2 + 0.4 * c] * 2))


@pytest.mark.parametrize("adapt_when_frozen", [True, False])
def test_a_frozen_layer_changes_at_most_its_target_statistics(adapt_when_frozen):
    initial_batch, source, target = (create_features(9, 4, seed=i) for i in range(3))
    layer = DomainWhitening(2, momentum=0, adapt_when_frozen=adapt_when_frozen)
    layer(initial_batch, training=True)
    layer.trainable = False
    layer(source, training=True)
    outputs = call_with_domains(layer, ("source", source), ("target", target))
    expected = (
        reference.whiten_features(source, 2, initial_batch),
        reference.whiten_features(target, 2, target if adapt_when_frozen else initial_batch),
    )
    assert_close(outputs, np.concatenate(expected))
    assert_close(
        [infer_in_domain(layer, source, "source"), infer_in_domain(layer, target, "target")],
        list(expected),
    )


DEGENERATE_TRANSFORMS = {
    "zero channels": lambda x: x * np.float32([0, 1, 0, 1]),
    "constant": lambda x: x * np.float32([0, 1, 1, 1]) + np.float32([1e6, 0, 0, 0]),
    "duplicated": lambda x: x[:, [0, 0, 1, 1]],
    "one row": lambda x: x[:1],
    "fewer rows than the group": lambda x: x[:3],
    "large mean": lambda x: 1e4 + 0.1 * x,
    "large": lambda x: 1e4 * x,
    "small": lambda x: 1e-4 * x,
}


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("case", DEGENERATE_TRANSFORMS)
def test_degenerate_inputs_match_the_formula(case, group_size):
    x = DEGENERATE_TRANSFORMS[case](create_features(20_000, 4))
    assert_close(
        DomainWhitening(group_size)(x, training=True),
        reference.whiten_features(x, group_size),
        2e-3,
    )


@given(
    st.sampled_from([1, 2, 4, 8, 64]),
    st.sampled_from([1, 2, 3, 17, 500, 5000]),
    st.sampled_from([0, 1e-8, 1e-4, 0.1, 1, 300, 1e4]),
    st.sampled_from([0, 1, -1e4]),
    st.sampled_from([1, 2, 128]),
    st.sampled_from(["float32", "mixed_float16", "mixed_bfloat16"]),
    st.integers(0, 2**31),
)
def test_outputs_gradients_and_statistics_are_finite(
    group_size, row_count, scale, mean, rank, policy, seed
):
    rng = np.random.default_rng(seed)
    x = (
        rng.uniform(-1, 1, (row_count, rank))
        @ rng.uniform(-1, 1, (rank, 2 * group_size))
        / rank**0.5
    )
    x = np.float32(mean + scale * x * (rng.uniform(size=2 * group_size) > 0.2))
    layer = DomainWhitening(group_size, dtype=policy)

    def whiten_features(z, training=True):
        return ops.cast(layer(ops.cast(z, layer.compute_dtype), training=training), "float32")

    assert np.isfinite(
        [to_numpy(whiten_features(x)), to_numpy(whiten_features(x, training=False))]
    ).all()
    assert to_numpy(layer.updates).tolist() == [1, 1]
    with keras.StatelessScope():
        assert np.isfinite(
            compute_gradient(lambda z: ops.mean(ops.sin(whiten_features(z))), x)
        ).all()


@pytest.mark.parametrize("group_size", [1, 2])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_an_invalid_batch_gives_nan_outputs_and_leaves_the_statistics_unchanged(
    invalid_value, group_size
):
    x, layer = create_features(9, 4), DomainWhitening(group_size)
    expected = layer(x, training=True)
    invalid_batch = x.copy()
    invalid_batch[3, 1] = invalid_value
    assert np.isnan(to_numpy(layer(invalid_batch, training=True))).any()
    assert_close(layer(x), expected)


def test_the_layer_trains_under_model_fit_and_reloads(tmp_path):
    model, (x, y) = (
        create_whitening_classifier(momentum=0.5, full_scale=True),
        create_labeled_batch(),
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = fit_model(model, x, y, epochs=5)["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.layers[1].momentum, loaded.layers[1].full_scale) == (0.5, True)
    assert_close(loaded.predict(x, batch_size=3, verbose=0), model(x))


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(ValueError, match=r"must divide.*6 channels. Use one of \[1, 2, 3, 6\]"):
        DomainWhitening(4)(create_features(5, 6))
    with pytest.raises(ValueError, match="`group_size` must be a positive integer"):
        DomainWhitening(0)
    with pytest.raises(ValueError, match="`momentum` must be a number from 0 to 1"):
        DomainWhitening(momentum=99)


@pytest.mark.parametrize("group_size", [1, 2])
def test_masked_positions_affect_neither_statistics_nor_gradients(group_size):
    x, weights, layer = (
        create_features(5, 4, 4),
        create_features(5, 4, 4, seed=1),
        DomainWhitening(group_size),
    )
    mask = np.arange(4) < np.array([4, 1, 3, 2, 0])[:, None]
    x[~mask] += 100

    def compute_expected_loss(z):
        return np.sum(weights * reference.whiten_features(z, group_size, like=z[mask]))

    def compute_loss(z):
        with keras.StatelessScope():
            return ops.sum(weights * layer(z, training=True, mask=ops.convert_to_tensor(mask)))

    outputs = layer(x, training=True, mask=ops.convert_to_tensor(mask))
    assert_close(outputs, reference.whiten_features(x, group_size, like=x[mask]), 1e-4)
    assert_close(layer.moving_mean[0], x[mask].mean(axis=0))
    expected = reference.estimate_gradient(compute_expected_loss, x)
    assert_close(compute_gradient(compute_loss, x), expected, 2e-3)


def test_each_slice_applies_its_own_part_of_the_mask():
    x, layer = create_features(7, 4, 2), DomainWhitening(2)
    mask = np.arange(4) < np.array([4, 1, 3, 2, 1, 4, 3])[:, None]
    with domains.use_scope(domains.TrainingScope([Slice("source", 3), Slice("target", 4)])):
        outputs = layer(x, training=True, mask=ops.convert_to_tensor(mask))
    parts = zip(np.split(x, [3]), np.split(mask, [3]), strict=True)
    assert_close(
        outputs, np.concatenate([reference.whiten_features(z, 2, z[m]) for z, m in parts]), 1e-4
    )
