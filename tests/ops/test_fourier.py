import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_fact as kf
from tests import reference
from tests.helpers import assert_close, compute_gradient, create_images, to_numpy

SIDE_LENGTHS = st.integers(1, 13)


@given(
    SIDE_LENGTHS,
    SIDE_LENGTHS,
    st.integers(1, 4),
    st.sampled_from([0, 0.2, 0.5, 0.75, 1]),
    st.integers(0, 99),
)
def test_mix_matches_the_formula(height, width, channels, window, seed):
    x, references = (255 * create_images(2, seed + i, (height, width, channels)) for i in (0, 1))
    strength = np.float32([0.3, 1.0])
    expected = reference.mix_amplitudes(x, references, strength, window)
    assert_close(kf.ops.amplitude_mix(x, references, strength, window) / 255, expected / 255, 1e-4)


def test_channels_first_and_single_images_agree_with_a_batch():
    x, references = create_images(2), create_images(2, seed=1)
    expected = reference.mix_amplitudes(x, references, 0.5)
    planes = [batch.transpose(0, 3, 1, 2) for batch in (x, references)]
    mixed = kf.ops.amplitude_mix(*planes, 0.5, data_format="channels_first")
    assert_close(mixed, expected.transpose(0, 3, 1, 2))
    assert_close(kf.ops.amplitude_mix(x[0], references[0], 0.5), expected[0])


def test_normalizing_commutes_with_mixing():
    def normalize_pixels(pixels):
        return np.float32((pixels - [0.9, 0.2]) / [0.25, 0.5])

    x, references = create_images(3), create_images(3, seed=1) ** 4
    mixed = kf.ops.amplitude_mix(normalize_pixels(x), normalize_pixels(references), 0.7)
    assert_close(mixed, normalize_pixels(reference.mix_amplitudes(x, references, 0.7)))


@pytest.mark.parametrize("shape", [(4, 6, 1), (5, 3, 2)])
def test_gradients_match_finite_differences(shape):
    image_pair, upstream_gradient = create_images(2, 0, shape), create_images(1, 1, shape)
    assert_close(
        compute_gradient(
            lambda z: ops.sum(kf.ops.amplitude_mix(z[:1], z[1:], 0.6, 0.7) * upstream_gradient),
            image_pair,
        ),
        reference.estimate_gradient(
            lambda z: (reference.mix_amplitudes(z[:1], z[1:], 0.6, 0.7) * upstream_gradient).sum(),
            image_pair,
        ),
        1e-4,
    )


@pytest.mark.parametrize("fill", [0, 77, 255, [[0], [255]] * 4], ids=str)
def test_spectra_with_exact_zeros_take_phase_zero(fill):
    x, references = (
        np.broadcast_to(np.float32(fill), (1, 7, 8, 1)),
        255 * create_images(1, 0, (7, 8, 1)),
    )
    for images, partner in (x, references), (references, x), (x, x):
        expected = reference.mix_amplitudes(images, partner, 0.5)
        assert_close(kf.ops.amplitude_mix(images, partner, 0.5) / 255, expected / 255)


@given(
    SIDE_LENGTHS,
    SIDE_LENGTHS,
    st.sampled_from([0, 1e-12, 1e-4, 1, 255, 6e4]),
    st.sampled_from(["noise", "constant", "binary", "stripes", "impulse"]),
    st.sampled_from(["float16", "bfloat16", "float32"]),
    st.integers(0, 2**31),
)
def test_mix_is_finite_forward_and_backward(height, width, scale, pattern, dtype, seed):
    x = create_images(2, seed, (height, width, 2))
    patterns = {"noise": x[0], "constant": 1, "binary": x[0] > 0.5, "stripes": x[0, :1]}
    x[0] = patterns.get(pattern, x[0] == x[0].max())
    x = ops.cast(scale * x, dtype)

    def mix_reversed_batch(z):
        return kf.ops.amplitude_mix(z, z[::-1], 0.5)

    assert np.isfinite(to_numpy(mix_reversed_batch(x))).all()
    assert np.isfinite(
        compute_gradient(
            lambda z: ops.sum(mix_reversed_batch(z) ** 2), to_numpy(ops.cast(x, "float32"))
        )
    ).all()


def test_phase_only_matches_the_formula():
    x = create_images(2) - 0.6
    expected = np.fft.ifft2(np.exp(1j * np.angle(np.fft.fft2(x, axes=(1, 2)))), axes=(1, 2)).real
    assert_close(kf.ops.phase_only(x), expected)


def test_references_of_another_size_are_refused():
    with pytest.raises(ValueError, match="resize them"):
        kf.ops.amplitude_mix(create_images(2), create_images(2, shape=(4, 4, 2)), 0.5)
