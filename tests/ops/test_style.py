import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage

from keras_fact.ops import style
from tests.helpers import assert_close, create_images


def restyle_image(x, *parameters):
    return style.restyle_images(
        *(ops.convert_to_tensor(np.float32(part)[None]) for part in (x, *parameters))
    )[0]


@given(st.integers(2, 9), st.integers(1, 9), st.integers(1, 4), st.integers(0, 99))
def test_restyle_matches_scipy(height, width, channels, seed):
    rng, x = (
        np.random.default_rng(seed),
        np.float64(create_images(1, seed, (height, width, channels))[0]),
    )
    color_matrix, kernel = rng.normal(size=(channels, channels)), rng.normal(size=(3, 3, channels))
    centered = x - x.mean((0, 1))
    planes = zip(np.moveaxis(centered @ color_matrix, 2, 0), np.moveaxis(kernel, 2, 0), strict=True)
    filtered = np.dstack([ndimage.correlate(plane, taps, mode="nearest") for plane, taps in planes])
    filtered = filtered * np.linalg.norm(centered) / np.linalg.norm(filtered) + x.mean((0, 1))
    blend = 0.3 * x + 0.7 * filtered - x.mean()
    expected = x.mean() + 1.5 * blend - 0.2 * np.sqrt(np.mean(blend**2))
    assert_close(restyle_image(x, color_matrix, kernel, 0.7, 1.5, -0.2), expected, 1e-4)


@given(st.integers(2, 9), st.integers(2, 9), st.integers(1, 4), st.integers(0, 99))
def test_outlines_match_scipy(height, width, channels, seed):
    x = np.float64(create_images(1, seed, (height, width, channels))[0])
    squares = [ndimage.sobel(plane, axis) ** 2 for plane in np.moveaxis(x, 2, 0) for axis in (0, 1)]
    edges = np.sqrt(np.sum(squares, axis=0) / np.sum(np.mean(squares, axis=(1, 2))))
    expected = x.max() - np.ptp(x) * np.minimum(edges / 2.5, 1) ** 1.5
    outlines = style.extract_outlines(ops.convert_to_tensor(np.float32(x)[None]))[0]
    assert_close(outlines, np.dstack([expected] * channels), 1e-4)


def test_an_all_zero_image_is_unchanged():
    blank = np.zeros((4, 4, 3))
    assert_close(restyle_image(blank, np.ones((3, 3)), np.ones((3, 3, 3)), 1, 2, 1), blank)
    assert_close(style.extract_outlines(ops.zeros((1, 4, 4, 3)))[0], blank)
