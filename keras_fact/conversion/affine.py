"""Normalization layers at inference, as affine maps."""

from typing import NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_fact.backend import to_numpy
from keras_fact.layers import DomainWhitening, domains
from keras_fact.ops.whitening import compute_whitening_matrix


class AffineMap(NamedTuple):
    """`y = blocks·x + shift` in float64, with `blocks` of shape `(groups, size, size)`."""

    blocks: np.ndarray
    shift: np.ndarray

    @classmethod
    def from_layer(cls, layer: keras.layers.Layer, slot: int) -> Self:
        """Read a `DomainWhitening` with the statistics in `slot`, or a `BatchNormalization`."""
        mean = to_numpy(layer.moving_mean, "float64")
        if isinstance(layer, DomainWhitening):
            mean = mean[slot]
            blocks = to_numpy(layer.compute_blocks(layer.moving_covariance.value[slot]), "float64")
        else:
            gamma = to_numpy(layer.gamma, "float64") if layer.scale else 1
            variance = to_numpy(layer.moving_variance, "float64")
            blocks = (gamma / np.sqrt(variance + layer.epsilon))[:, None, None]
        beta = 0 if layer.beta is None else to_numpy(layer.beta, "float64")
        return cls(blocks, beta - cls(blocks, np.zeros_like(mean)).apply_linear(mean))

    def apply_linear(self, x: np.ndarray) -> np.ndarray:
        """Apply `blocks`, without `shift`, along the last axis of `x`."""
        groups = x.reshape(*x.shape[:-1], *self.blocks.shape[:2])
        return np.einsum("gij,...gj->...gi", self.blocks, groups).reshape(x.shape)

    def assign_to(self, layer: DomainWhitening, mean: np.ndarray, covariance: np.ndarray) -> None:
        """Give both of `layer`'s domains these statistics, and make it compute this map.

        With A the blocks, `γ = A·W(Σ)⁻¹` and `β = A·μ + shift`.
        """
        blocks, size = self.blocks, layer.group_size
        if blocks.shape[-1] != size:
            blocks = blocks.reshape(-1, size, 1) * np.eye(size)
        matrix = compute_whitening_matrix(ops.cast(covariance, layer.variable_dtype), layer.epsilon)
        gamma = (blocks @ np.linalg.inv(to_numpy(matrix, "float64"))).reshape(layer.gamma.shape)
        beta = self.apply_linear(mean) + self.shift
        # The source's statistics count as converged. The target's first batch replaces its own.
        updates = np.array([max(1 / (1 - layer.momentum), domains.TRAINED_UPDATE_COUNT), 0])
        layer.set_weights([gamma, beta, np.stack([mean] * 2), np.stack([covariance] * 2), updates])
