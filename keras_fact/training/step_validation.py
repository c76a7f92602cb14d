"""Detection of a step that must be skipped."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.backend import IS_TENSORFLOW, Tensor, distribution, to_full_precision
from keras_fact.training.run_state import SkipReason


def find_skip_reason(
    x: Any, is_valid_label: Tensor, forward: Sequence[Tensor], backward: Sequence[Tensor]
) -> Tensor:
    """Return the highest `SkipReason` of any replica, from the results of both passes."""
    # Optimizers square the gradients. On JAX, `backward` already holds the squares.
    conditions = {
        SkipReason.GRADIENTS: _has_non_finite(backward, ops.square if IS_TENSORFLOW else ops.abs),
        SkipReason.LOSS: _has_non_finite(forward, to_full_precision),
        SkipReason.IMAGES: _has_non_finite(keras.tree.flatten(x), to_full_precision),
        SkipReason.LABELS: ops.logical_not(ops.all(is_valid_label)),
    }
    counts = distribution.all_reduce_sum(ops.cast(ops.stack(list(conditions.values())), "float32"))
    return ops.max(ops.where(counts > 0, np.array(list(conditions), "int32"), 0))


def unwrap_optimizer(optimizer: Any) -> Any:
    """Return the optimizer that has the user's settings, inside any `LossScaleOptimizer`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def _has_non_finite(values: Sequence[Tensor], transform: Callable[[Tensor], Tensor]) -> Tensor:
    floats = [x for x in values if x is not None and keras.backend.is_float_dtype(x.dtype)]
    sums = [ops.cast(ops.sum(transform(ops.convert_to_tensor(x))), "float32") for x in floats]
    return ops.logical_not(ops.all(ops.isfinite(ops.stack([ops.zeros((), "float32"), *sums]))))
