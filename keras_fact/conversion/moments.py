"""The moments of the inputs of a model's whitening layers at inference."""

from collections.abc import Collection
from typing import Any

import keras
import numpy as np

from keras_fact.backend import Tensor, to_numpy
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import map_batches
from keras_fact.ops import whitening

_BATCH_COUNT = 4


def measure_input_moments(
    model: keras.Model, layers: Collection[DomainWhitening], images: np.ndarray
) -> dict[DomainWhitening, tuple[np.ndarray, np.ndarray]]:
    """Return the mean and the covariance of each layer's inputs over `images`."""
    # The count, and the sums of x and of x·xᵀ. In float64 their difference is precise enough.
    sums: dict[DomainWhitening, Any] = dict.fromkeys(layers, (0, 0, 0))

    def accumulate(layer: DomainWhitening, inputs: Tensor, mask: Tensor) -> None:
        if layer in sums:
            moments = whitening.compute_moments(inputs, layer.group_size, mask)
            count, pivot, offset, covariance = (to_numpy(x[0], "float64") for x in moments)
            count, mean = count.item(), pivot + offset
            batch = count, count * mean, count * (covariance + _square(mean, layer.group_size))
            sums[layer] = [old + new for old, new in zip(sums[layer], batch, strict=True)]

    with domains.use_scope(domains.InferenceScope(observer=accumulate)):
        map_batches(
            lambda x: model(x, training=False)[:0], images, max(len(images) // _BATCH_COUNT + 1, 3)
        )
    return {
        layer: (first / count, second / count - _square(first / count, layer.group_size))
        for layer, (count, first, second) in sums.items()
    }


def _square(vector: np.ndarray, group_size: int) -> np.ndarray:
    groups = vector.reshape(-1, group_size)
    return groups[:, :, None] * groups[:, None, :]
