"""Faults of a camera, applied to uint8 images of about 16 px. Each returns floats."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from keras_fact.data.image_files import create_image


def _create_rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _map_images(function: Callable[[Image.Image], Image.Image], images: np.ndarray) -> np.ndarray:
    return np.stack([np.asarray(function(create_image(x))) for x in images]).reshape(images.shape)


def _dim(images: np.ndarray) -> np.ndarray:
    return 0.35 * images + 120 + _create_rng().normal(0, 8, images.shape)


def _blur(images: np.ndarray) -> np.ndarray:
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return 0.8 * windows.mean(axis=(-2, -1))


CORRUPTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dim": _dim,
    "blurred": _blur,
    "noisy": lambda x: x + _create_rng().normal(0, 15, x.shape),
    "overexposed": lambda x: 1.6 * x + 20,
    "foggy": lambda x: 255 - (255 - x) * np.linspace(0.3, 0.9, x.shape[1])[:, None, None],
    "rotated": lambda x: _map_images(lambda image: image.rotate(15, Image.Resampling.BILINEAR), x),
}
