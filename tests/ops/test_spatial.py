import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage

from keras_fact.ops import spatial
from tests.helpers import assert_close, create_images

SIDE_LENGTHS = st.integers(1, 9)


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(0, 99))
def test_warp_matches_scipy(height, width, seed):
    rng, size = np.random.default_rng(seed), np.array([height, width])
    x = create_images(2, seed, (height, width, 2))
    matrices = np.float32(np.eye(2) + rng.normal(0, 0.3, (2, 2, 2)))
    shifts = np.float32(rng.uniform(-0.3, 0.3, (2, 2)))
    warped = spatial.affine_warp(*map(ops.convert_to_tensor, (x, matrices, shifts)))
    for i, channel in np.ndindex(2, 2):
        offset = shifts[i] * size + (np.eye(2) - matrices[i]) @ (size - 1) / 2
        plane = np.float64(x[i, ..., channel])
        expected = ndimage.affine_transform(plane, matrices[i], offset, order=1, mode="nearest")
        assert_close(warped[i, ..., channel], expected)


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.floats(0.1, 2))
def test_blur_matches_scipy_and_zero_sigma_is_the_identity(height, width, sigma):
    x = create_images(2, 0, (height, width, 2))
    blurred = spatial.gaussian_blur(*map(ops.convert_to_tensor, (x, np.float32([sigma, 0]))), 3)
    expected = ndimage.gaussian_filter(
        np.float64(x[0]), sigma, mode="nearest", radius=3, axes=(0, 1)
    )
    assert_close(blurred, np.stack([expected, x[1]]))
