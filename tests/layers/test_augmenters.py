import keras
import numpy as np
import pytest

from keras_fact.layers import FourierAmplitudeMix, FourierRestyle, RandomAffineBlur, RandomWarpStyle
from tests import reference
from tests.helpers import (
    SHAPE,
    assert_close,
    create_images,
    create_mirrored_strategy,
    needs_tensorflow,
    to_numpy,
)

parametrize_augmenters = pytest.mark.parametrize("layer_class", [FourierRestyle, RandomWarpStyle])


def count_distinct_rows(batches):
    return len(np.unique(np.concatenate([to_numpy(batch) for batch in batches]).round(5), axis=0))


@parametrize_augmenters
def test_the_seed_is_reproducible_and_each_call_draws_new_values(layer_class):
    x, layer, same_seed_layer = create_images(4), layer_class(seed=3), layer_class(seed=3)
    first = layer(x)
    assert_close(same_seed_layer(x), first)
    assert count_distinct_rows([x, first, layer(x)]) == 12


@parametrize_augmenters
def test_inference_is_the_identity_and_a_saved_model_reloads(layer_class, tmp_path):
    x, model = create_images(4), keras.Sequential([keras.Input(SHAPE), layer_class(seed=1)])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close([model(x), model.predict(x, verbose=0)], [x, x], 0)
    assert_close(loaded(x, training=True), layer_class(seed=1)(x))


@parametrize_augmenters
def test_uint8_and_channels_first_give_the_same_pixels(layer_class):
    x = np.uint8(255 * create_images(3))
    expected = to_numpy(layer_class(seed=1)(np.float32(x)))
    assert_close(layer_class(seed=1)(x), expected)
    channels_first_outputs = layer_class(seed=1, data_format="channels_first")(
        x.transpose(0, 3, 1, 2)
    )
    assert_close(channels_first_outputs, expected.transpose(0, 3, 1, 2), 1e-4)


@parametrize_augmenters
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_at_224_px_matches_float32(layer_class, policy):
    x = np.uint8(255 * create_images(2, shape=(224, 224, 3)))
    outputs = layer_class(seed=1, dtype=policy)(x)
    assert keras.ops.dtype(outputs) == policy.removeprefix("mixed_")
    assert_close(keras.ops.cast(outputs, "float32"), layer_class(seed=1)(x), 1e-2)


@pytest.mark.slow
@parametrize_augmenters
@needs_tensorflow
def test_augmenters_run_in_tf_data_with_unknown_sizes_and_under_xla(layer_class):
    import tensorflow as tf

    x, spec = create_images(4), tf.TensorSpec((None, None, None, 2))
    dataset = tf.data.Dataset.from_generator(lambda: [x, x], output_signature=spec)
    first, second = ([*dataset.map(layer_class(seed=1)).repeat(2)] for _ in range(2))
    assert count_distinct_rows([x, *first]) == 20
    assert_close(first, second)
    assert count_distinct_rows([x, tf.function(layer_class(), jit_compile=True)(x)]) == 8


@needs_tensorflow
def test_a_parallel_map_over_a_stack_of_layers_never_repeats_a_draw():
    import tensorflow as tf

    stack = keras.Sequential([keras.Input(SHAPE), RandomAffineBlur(0.1, 0, 0)])
    batches = (
        tf.data.Dataset.from_tensors(create_images(1)).repeat(2000).map(stack, num_parallel_calls=8)
    )
    assert count_distinct_rows(batches) == 2000


@parametrize_augmenters
@needs_tensorflow
def test_an_exported_model_does_not_augment(layer_class, tmp_path):
    import tensorflow as tf

    keras.Sequential([keras.Input(SHAPE), layer_class()]).export(tmp_path, verbose=False)
    assert_close(tf.saved_model.load(tmp_path).serve(create_images(4)), create_images(4), 0)


@pytest.mark.slow
@parametrize_augmenters
@needs_tensorflow
def test_replicas_draw_different_numbers(layer_class):
    strategy = create_mirrored_strategy(2)
    with strategy.scope():
        layer = layer_class(seed=1)
    outputs = strategy.run(lambda: layer(create_images(4)))
    assert count_distinct_rows(strategy.experimental_local_results(outputs)) == 8


@pytest.mark.parametrize("window", [1, 0.4])
def test_each_image_takes_the_amplitude_of_another(window):
    x = create_images(5)
    mixed = to_numpy(FourierAmplitudeMix((0.7, 0.7), window)(x))
    for i in range(5):
        candidates = reference.mix_amplitudes(x[[i] * 5], x, 0.7, window)
        errors = np.abs(candidates - mixed[i]).max(axis=(1, 2, 3))
        assert errors.min() < 1e-5
        assert errors.argmin() != i


def test_reference_amplitudes_are_mixed_with_a_per_image_strength():
    x, style = create_images(200), create_images(1, seed=1) + 5
    mixed = to_numpy(FourierAmplitudeMix((0.2, 0.6))(x, references=style))
    strength = (mixed - x)[..., 0].mean((1, 2)) / (style - x)[..., 0].mean((1, 2))
    assert_close(np.quantile(strength, [0, 0.5, 1]), np.array([0.2, 0.4, 0.6]), 0.04)
    assert_close(mixed, reference.mix_amplitudes(x, style, strength), 1e-4)


def test_value_range_clips_and_a_single_image_batch_is_unchanged():
    x = np.uint8(255 * (create_images(4) > 0.5))
    expected = np.clip(to_numpy(FourierAmplitudeMix(seed=1)(x)), 0, 255)
    assert_close(FourierAmplitudeMix(value_range=(0, 255), seed=1)(x), expected)
    assert_close(FourierAmplitudeMix()(x[:1]), x[:1])


def test_blur_parameters_are_drawn_per_image_and_borders_are_not_darkened():
    identical_images = np.repeat(create_images(1), 6, axis=0)
    assert count_distinct_rows([RandomAffineBlur(0, 0, sigma=(0.5, 2))(identical_images)]) == 6
    assert count_distinct_rows([RandomAffineBlur(sigma=0)(identical_images)]) == 6
    assert_close(RandomAffineBlur(0.5, 0.5, 3)(np.ones(SHAPE)), np.ones(SHAPE))


def test_filtering_sets_the_fraction_of_filtered_images():
    x = create_images(400)
    outputs = to_numpy(RandomWarpStyle(0.25, 0, zoom=0, distortion=0, translation=0, sigma=0)(x))
    assert np.mean(np.abs(outputs - x).max(axis=(1, 2, 3)) > 1e-4) == pytest.approx(0.25, abs=0.06)


def test_outlines_sets_the_fraction_of_outlined_images():
    x = create_images(400)
    outputs = to_numpy(FourierRestyle(0.25, 0, 0, seed=1)(x))
    outlined = np.ptp(outputs, axis=-1).max(axis=(1, 2)) < 1e-5
    assert outlined.mean() == pytest.approx(0.25, abs=0.06)
    assert_close(outputs[~outlined], to_numpy(FourierAmplitudeMix(seed=1)(x))[~outlined])


def test_restyling_commutes_with_scaling_the_pixels():
    x = create_images(4)
    assert_close(
        RandomWarpStyle(seed=1)(255 * x - 128) / 255, RandomWarpStyle(seed=1)(x) - 128 / 255, 1e-4
    )


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: FourierAmplitudeMix(factor=2), "`factor` must be a number from 0 to 1"),
        (lambda: FourierAmplitudeMix(factor=(1, 0)), "min, max"),
        (lambda: FourierAmplitudeMix()(create_images(1)[0]), "Batch the dataset"),
        (lambda: FourierAmplitudeMix()(create_images(1), references=create_images(0)), "is empty"),
        (lambda: RandomAffineBlur(data_format="NHWC"), "channels_last"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()


def test_draws_follow_their_distributions():
    layer = RandomAffineBlur(seed=1)
    quartiles = [0.25, 0.5, 0.75]
    assert_close(
        np.quantile(to_numpy(layer.draw_uniform((9999,), 2, 6)), quartiles),
        np.array([3, 4, 5]),
        0.02,
    )
    assert_close(
        np.quantile(to_numpy(layer.draw_normal((9999,), 2)), quartiles),
        np.array([-1.35, 0, 1.35]),
        0.06,
    )


def test_flip_mirrors_half_of_the_images_left_to_right():
    x = create_images(200)
    outputs = to_numpy(RandomAffineBlur(0, 0, 0, flip=True)(x))
    flipped = np.abs(outputs - x).max(axis=(1, 2, 3), keepdims=True) > 1e-3
    assert_close(outputs, np.where(flipped, x[:, :, ::-1], x))
    assert flipped.mean() == pytest.approx(0.5, abs=0.1)
