"""A training step on JAX. Keras's step is a pure function there, so an invalid one is discarded."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor
from keras_fact.training.input_checks import LabelRange
from keras_fact.training.run_state import SkipReason
from keras_fact.training.step_validation import find_skip_reason, unwrap_optimizer

Logs = dict[str, Tensor]


def run_jax_step(
    state: Any,
    data: Any,
    keras_step: Callable[[Any, Any], tuple[Logs, Any]],
    optimizer: keras.optimizers.Optimizer,
    label_range: LabelRange,
    *,
    variables: Sequence[Sequence[keras.Variable]],
    finish_step: Callable[[Tensor, Tensor], Logs],
) -> tuple[Logs, Any]:
    """Run `keras_step`, and return the logs and the new state.

    `variables` are the trainable, non-trainable, optimizer and metric variables, as in `state`.
    `finish_step` takes the `SkipReason` and whether the optimizer updated the parameters.
    """

    def create_scope(values: Any) -> keras.StatelessScope:
        pairs = zip(keras.tree.flatten(variables), keras.tree.flatten(values), strict=True)
        return keras.StatelessScope(list(pairs))

    x, y, _ = keras.utils.unpack_x_y_sample_weight(data)
    logs, proposed = keras_step(state, data)
    parameters, statistics, slots, _ = proposed
    skip_reason = find_skip_reason(
        x, label_range.contains(y), [logs["loss"], *statistics], [*parameters, *slots]
    )
    is_finite = skip_reason == 0
    if optimizer is not unwrap_optimizer(optimizer):
        # After an overflow, loss scaling has lowered its scale, which is the only change to keep.
        old, new = (
            create_scope(s).get_current_value(optimizer.dynamic_scale) for s in (state, proposed)
        )
        skip_reason = ops.where((new < old) & is_finite, int(SkipReason.GRADIENTS), skip_reason)
    conditions = skip_reason == 0, skip_reason == 0, is_finite, skip_reason == 0
    selected = [
        [ops.where(condition, new, old) for new, old in zip(*groups, strict=True)]
        for condition, *groups in zip(conditions, proposed, state, strict=True)
    ]
    with create_scope(state):
        iterations = optimizer.iterations + 0
    with create_scope(selected) as scope:
        logs = finish_step(skip_reason, optimizer.iterations > iterations)
    return logs, tuple([scope.get_current_value(v) for v in group] for group in variables)
