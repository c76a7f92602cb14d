"""Grouped Cholesky whitening (Roy et al., 2019), on `(slices, images, positions, channels)`.

The gradient is derived analytically. It takes two passes over the data, and stores only the inputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from keras_fact.backend import Tensor, get_row_count, xla
from keras_fact.ops import groups
from keras_fact.ops.groups import multiply_blocks, transpose_blocks

# Rounding error of a float32 covariance relative to its diagonal, per channel of the group.
_RELATIVE_ERROR = 4e-6
_PIVOT_ROW_COUNT = 61

AllReduce = Callable[[Any], Any]


class Moments(NamedTuple):
    """The statistics of each slice.

    The mean is `pivot + offset`. Two terms hold a mean of 1e4 to the precision that a standard
    deviation of 0.1 needs, which one float32 cannot.
    """

    count: Tensor  # (slices, 1)
    pivot: Tensor  # (slices, channels)
    offset: Tensor  # (slices, channels)
    covariance: Tensor  # (slices, groups, size, size), biased


class MomentTransform(Protocol):
    """A named tuple of tensors that changes the measured moments before they are used."""

    def apply(self, moments: Moments) -> Moments: ...

    def backpropagate(
        self, moments: Moments, d_offset: Tensor, d_covariance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map the gradients of `apply(moments)` to those of `moments`."""


def whiten(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    epsilon: float,
    *,
    mask: Tensor = None,
    transform: MomentTransform | None = None,
    all_reduce: AllReduce | None = None,
) -> tuple[Tensor, Moments]:
    """Return `scale·L⁻¹(x − μ) + shift` for each slice, and the moments that gave μ and L.

    Args:
        x: Features of any float dtype. The result has the same.
        scale: `(groups, size, size)`. Its dtype is that of the arithmetic.
        shift: `(channels,)`.
        epsilon: As for `compute_whitening_matrix`.
        mask: `(slices, images, positions, 1)`, with 0 for positions to exclude from the moments.
        transform: A change to the measured moments.
        all_reduce: Sums tensors over the devices that hold other rows of each slice.
    """
    constants = mask, transform

    def run(function: Callable[..., Any], *tensors: Any) -> Any:
        if all_reduce:  # XLA cannot compile a collective operation of `tf.distribute`.
            return function(*tensors, epsilon=epsilon, fused=False, all_reduce=all_reduce)
        fused = xla.will_compile(tensors[0])
        return xla.call_compiled(function, *tensors, epsilon=epsilon, fused=fused)

    @ops.custom_gradient
    def whiten_with_gradient(*tensors: Tensor) -> Any:
        x, scale, shift, *others = map(ops.stop_gradient, tensors)
        remaining = iter(others)
        settings = keras.tree.map_structure(
            lambda c: c if c is None else next(remaining), constants
        )
        y, measured, used, matrix = run(_compute_outputs, x, scale, shift, *settings)

        def compute_gradients(*upstreams: Any) -> tuple[Any, ...]:
            d_y = ops.convert_to_tensor(keras.tree.flatten(upstreams)[0])
            gradients = run(_compute_gradients, x, d_y, scale, *settings, measured, used, matrix)
            return *gradients, *[None] * len(others)

        return (y, *used), compute_gradients

    # Adding zero reads a variable, which a custom gradient cannot take.
    others = [constant for constant in keras.tree.flatten(constants) if constant is not None]
    y, *used = whiten_with_gradient(x, scale + 0, shift + 0, *others)
    return y, Moments(*map(ops.stop_gradient, used))


def compute_moments(
    x: Tensor,
    size: int,
    mask: Tensor = None,
    fused: bool = False,
    all_reduce: AllReduce = lambda sums: sums,
) -> Moments:
    """Return the moments of each slice, in groups of `size` channels."""
    if mask is None:
        rows = ops.reshape(x, (x.shape[0], -1, x.shape[-1]))
        count = ops.full((x.shape[0], 1), ops.cast(ops.shape(rows)[1], x.dtype), x.dtype)
        approximate_sum = _estimate_mean(rows) * count
    else:
        count, approximate_sum = ops.sum(mask, (1, 2)), ops.sum(_apply_mask(x, mask), (1, 2))
    approximate_sum, count = all_reduce((approximate_sum, count))
    divisor = ops.maximum(count, 1)
    pivot = approximate_sum / divisor
    centered = _apply_mask(x - _broadcast(pivot), mask)
    products = groups.sum_outer_products(centered, centered, size, fused)
    sums, products = all_reduce((ops.sum(centered, (1, 2)), products))
    offset = sums / divisor
    correction = groups.compute_outer_blocks(offset, offset, size)
    return Moments(count, pivot, offset, products / divisor[..., None, None] - correction)


def compute_whitening_matrix(covariance: Tensor, epsilon: float) -> Tensor:
    """Return `L⁻¹`, where `L·Lᵀ = (1 − ε)·Σ + ε·I`, for Σ of shape `(..., size, size)`.

    Where the rounding error of Σ would exceed ε, the ridge grows with the variance.
    """
    size, identity = covariance.shape[-1], groups.create_identity(covariance)
    ridge = identity * ops.maximum(_RELATIVE_ERROR * size * covariance, epsilon)
    # Elimination turns `[L·Lᵀ | I]` into `[Lᵀ | L⁻¹]`. Keras's `cholesky` would abort the run at
    # the first NaN; this propagates it, so that the step can be skipped.
    # `0·Σ` also turns an infinite variance into NaN, which would otherwise give a scale of zero.
    right = identity + 0 * covariance
    remaining = ops.concatenate([(1 - epsilon) * covariance + ridge, right], axis=-1)
    rows = []
    for row_count in range(size, 0, -1):
        # No exact pivot is below ε, so the bound only applies after rounding errors.
        pivot = ops.maximum(remaining[..., :1, :1], epsilon / 2)
        row = remaining[..., :1, 1:] * ops.rsqrt(pivot)
        rows.append(row[..., -size:])
        if row_count > 1:
            remaining = remaining[..., 1:, 1:] - transpose_blocks(row[..., : row_count - 1]) * row
    return ops.concatenate(rows, axis=-2)


def _compute_outputs(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor,
    transform: MomentTransform | None,
    epsilon: float,
    fused: bool,
    all_reduce: AllReduce = lambda sums: sums,
) -> tuple[Tensor, Moments, Moments, Tensor]:
    features = ops.cast(x, scale.dtype)
    measured = compute_moments(features, scale.shape[-1], mask, fused, all_reduce)
    used = transform.apply(measured) if transform else measured
    matrix = compute_whitening_matrix(used.covariance, epsilon)
    blocks = multiply_blocks(scale, matrix)
    constant = shift - groups.apply_blocks_to_vectors(used.offset, blocks)
    y = groups.apply_blocks(features - _broadcast(used.pivot), blocks, fused) + _broadcast(constant)
    return ops.cast(y, x.dtype), measured, used, matrix


def _compute_gradients(
    x: Tensor,
    d_y: Tensor,
    scale: Tensor,
    mask: Tensor,
    transform: MomentTransform | None,
    measured: Moments,
    used: Moments,
    matrix: Tensor,
    epsilon: float,
    fused: bool,
    all_reduce: AllReduce = lambda sums: sums,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `x`, `scale` and `shift`. `d_a` is the gradient of `a`."""
    size, identity = scale.shape[-1], groups.create_identity(scale)
    centered = ops.cast(x, scale.dtype) - _broadcast(used.pivot)
    d_y = ops.cast(d_y, scale.dtype)
    d_shift = ops.sum(d_y, axis=(1, 2))
    d_blocks = groups.sum_outer_products(d_y, centered, size, fused)
    d_blocks -= groups.compute_outer_blocks(d_shift, used.offset, size)
    d_scale = multiply_blocks(d_blocks, transpose_blocks(matrix))

    # The moments depend on the rows of all devices. The optimizer sums the other gradients.
    global_d_shift, global_d_scale = all_reduce((d_shift, d_scale))
    adjoint = transpose_blocks(multiply_blocks(scale, matrix))
    d_offset = -groups.apply_blocks_to_vectors(global_d_shift, adjoint)
    # With W = L⁻¹, dW = −Φ(W·dΣ·Wᵀ)·W, where Φ keeps the lower triangle and half the diagonal.
    phi = np.tri(size, dtype=identity.dtype) - identity / 2
    lower = multiply_blocks(transpose_blocks(scale), global_d_scale) * phi
    d_covariance = -multiply_blocks(transpose_blocks(matrix), multiply_blocks(lower, matrix))
    has_relative_ridge = ops.cast(_RELATIVE_ERROR * size * used.covariance > epsilon, scale.dtype)
    d_covariance *= 1 - epsilon + _RELATIVE_ERROR * size * identity * has_relative_ridge
    if transform:
        d_offset, d_covariance = transform.backpropagate(measured, d_offset, d_covariance)

    divisor = ops.maximum(measured.count, 1)
    symmetric = (d_covariance + transpose_blocks(d_covariance)) / divisor[..., None, None]
    constant = d_offset / divisor - groups.apply_blocks_to_vectors(measured.offset, symmetric)
    d_x = groups.apply_blocks(d_y, adjoint, fused)
    # Only the positions that entered the moments receive these two terms.
    d_x += _apply_mask(groups.apply_blocks(centered, symmetric, fused), mask)
    d_x += _apply_mask(_broadcast(constant), mask)
    return ops.cast(d_x, x.dtype), ops.sum(d_scale, axis=0), ops.sum(d_shift, axis=0)


def _apply_mask(x: Tensor, mask: Tensor) -> Tensor:
    return x if mask is None else ops.where(mask > 0, x, 0)


def _broadcast(vectors: Tensor) -> Tensor:
    return vectors[:, None, None]


def _estimate_mean(rows: Tensor) -> Tensor:
    """Estimate each slice's mean from a few rows, without summing large values. No rows give 0."""
    count = ops.shape(rows)[1]
    indices = ops.arange(0, count, count // _PIVOT_ROW_COUNT + 1)
    sample = ops.take(rows, indices, axis=1)
    first = ops.sum(sample[:, :1], axis=1)
    deviation = ops.sum(sample - first[:, None], axis=1)
    return first + deviation / ops.maximum(get_row_count(indices, rows.dtype), 1)
