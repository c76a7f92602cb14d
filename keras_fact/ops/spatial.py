"""Warping and blurring with separate parameters for each image of a channels-last batch.

Both repeat the edge pixels, so neither darkens a border, and both compile under XLA.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_fact.backend import Tensor


def affine_warp(images: Tensor, matrices: Tensor, shifts: Tensor, nearest: bool = False) -> Tensor:
    """Read each output pixel `p` from `matrix·p + shift`.

    Args:
        images: Floats of shape `(batch, height, width, channels)`.
        matrices: `(batch, 2, 2)`, acting on `(row, column)` measured from the image's center.
        shifts: `(batch, 2)`, as fractions of the height and the width.
        nearest: Whether to read the nearest pixel, as a mask needs, and not to interpolate.
    """
    batch, height, width, channels = ops.shape(images)
    sizes = [ops.cast(size, images.dtype) for size in (height, width)]
    rows = ops.cast(ops.arange(height), images.dtype) - (sizes[0] - 1) / 2
    columns = ops.cast(ops.arange(width), images.dtype) - (sizes[1] - 1) / 2

    def find_neighbors(axis: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pixels before and after each point on `axis`, and how far between it lies."""
        size, matrix = sizes[axis], matrices[:, axis, :, None, None]
        origin = shifts[:, axis, None, None] * size + (size - 1) / 2
        point = ops.clip(
            matrix[:, 0] * rows[:, None] + (matrix[:, 1] * columns + origin), 0, size - 1
        )
        point = ops.round(point) if nearest else point
        before = ops.floor(point)
        after = ops.minimum(before + 1, size - 1)
        return ops.cast(before, "int32"), ops.cast(after, "int32"), (point - before)[..., None]

    (top, bottom, down), (left, right, across) = find_neighbors(0), find_neighbors(1)
    pixels = ops.reshape(images, (-1, channels))
    first_row = ops.arange(batch)[:, None, None] * height

    def interpolate_row(row: Tensor) -> Tensor:
        start = (first_row + row) * width
        before, after = (ops.take(pixels, start + column, axis=0) for column in (left, right))
        return before + across * (after - before)

    upper = interpolate_row(top)
    return upper + down * (interpolate_row(bottom) - upper)


def gaussian_blur(images: Tensor, sigmas: Tensor, radius: int) -> Tensor:
    """Blur each image by its own Gaussian, cut off `radius` pixels from the center.

    Args:
        images: Floats of shape `(batch, height, width, channels)`.
        sigmas: `(batch,)` standard deviations in pixels. Zero leaves an image as it is.
        radius: Half the kernel's width.
    """
    distances = np.arange(-radius, radius + 1, dtype=ops.dtype(images))
    kernels = ops.softmax(-0.5 * ops.square(distances / ops.maximum(sigmas, 1e-3)[:, None]))
    taps = ops.unstack(kernels[:, :, None, None], axis=1)
    for radii in (radius, 0), (0, radius):
        images = filter_images(images, taps, *radii)
    return images


def filter_images(
    images: Tensor, taps: Sequence[Tensor], row_radius: int, column_radius: int
) -> Tensor:
    """Sum `images` at each offset within the radii, weighted by `taps` in row-major order.

    Each tap broadcasts to `(batch, height, width·channels)`. A last axis of three channels would
    keep XLA from using vector instructions.
    """
    batch, height, width, channels = ops.shape(images)
    rows = ops.reshape(images, (batch, height, width * channels))
    if row_radius:
        rows = ops.concatenate([*[rows[:, :1]] * row_radius, rows, *[rows[:, -1:]] * row_radius], 1)
    if column_radius:
        left, right = ([x] * column_radius for x in (rows[..., :channels], rows[..., -channels:]))
        rows = ops.concatenate([*left, rows, *right], 2)
    shifted = (
        rows[:, row : row + height, column * channels : (column + width) * channels]
        for row in range(2 * row_radius + 1)
        for column in range(2 * column_radius + 1)
    )
    filtered = sum(tap * x for tap, x in zip(taps, shifted, strict=True))
    return ops.reshape(filtered, ops.shape(images))
