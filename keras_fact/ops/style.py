"""Changes of color, texture and contrast that leave the shapes of a channels-last batch in place.

They work relative to each image's own mean and deviation, and so on pixels of any range.
"""

import numpy as np
from keras import ops

from keras_fact.backend import Tensor, xla
from keras_fact.ops.spatial import filter_images

_SOBEL = np.outer([1, 2, 1], [-1, 0, 1])
# An edge is fully dark at this many times the image's typical gradient.
_EDGE_SATURATION = 2.5


def restyle_images(
    images: Tensor,
    color_matrices: Tensor,
    kernels: Tensor,
    blend_weights: Tensor,
    gains: Tensor,
    brightness_offsets: Tensor,
) -> Tensor:
    """Blend each image with a filtered copy of itself, then change its contrast and brightness.

    Args:
        images: Floats of shape `(batch, height, width, channels)`.
        color_matrices: `(batch, channels, channels)`, the matrices that mix the copy's channels.
        kernels: `(batch, 3, 3, channels)`, which then filter each of them. Edge pixels repeat.
        blend_weights: `(batch,)`, the copy's weight. It keeps the image's means and deviation.
        gains: `(batch,)`, the factors of the contrast.
        brightness_offsets: `(batch,)`, the change of brightness, in deviations.
    """
    blend_weights, gains, brightness_offsets = (
        x[:, None, None, None] for x in (blend_weights, gains, brightness_offsets)
    )
    means = ops.mean(images, axis=(1, 2), keepdims=True)
    centered = images - means
    filtered = _convolve(ops.einsum("nhwc,ncd->nhwd", centered, color_matrices), kernels)
    filtered *= _compute_rms(centered) / _compute_rms(filtered)
    gray = ops.mean(means, axis=-1, keepdims=True)
    blended = centered + blend_weights * (filtered - centered) + (means - gray)
    return gray + gains * blended + brightness_offsets * _compute_rms(blended)


def extract_outlines(images: Tensor) -> Tensor:
    """Draw each image's edges in its minimum, on a background of its maximum, in all channels."""
    gradients = (
        _convolve(images, ops.convert_to_tensor(kernel[None, :, :, None], images.dtype))
        for kernel in (_SOBEL, _SOBEL.T)
    )
    edges = ops.sqrt(ops.mean(sum(map(ops.square, gradients)), axis=-1, keepdims=True))
    edge_strength = ops.minimum(edges / (_EDGE_SATURATION * _compute_rms(edges)), 1)
    edge_strength *= ops.sqrt(edge_strength)  # A power of 1.5 fades texture.
    low, high = (reduce(images, axis=(1, 2, 3), keepdims=True) for reduce in (ops.min, ops.max))
    return ops.broadcast_to(high - edge_strength * (high - low), ops.shape(images))


def select_images(is_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return each row of `first` if its element of `is_first` is true, and else of `second`."""
    # Outside XLA, a broadcasting `where` is several times slower than a convolution.
    return xla.call_compiled(_select_rows, first, second, is_first)


def _select_rows(first: Tensor, second: Tensor, is_first: Tensor) -> Tensor:
    return ops.where(ops.reshape(is_first, (-1,) + (1,) * (len(first.shape) - 1)), first, second)


def _convolve(images: Tensor, kernels: Tensor) -> Tensor:
    taps = ops.reshape(kernels, (-1, 9, 1, ops.shape(kernels)[-1]))
    if kernels.shape[-1] != 1:
        taps = ops.tile(taps, (1, 1, 1, ops.shape(images)[2]))
    return filter_images(images, ops.unstack(taps, axis=1), 1, 1)


def _compute_rms(images: Tensor) -> Tensor:
    """Return each image's root mean square. It is never zero."""
    return ops.sqrt(ops.mean(ops.square(images), axis=(1, 2, 3), keepdims=True) + 1e-20)
