"""A training step on TensorFlow, which is applied completely or not at all."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor, distribution, get_row_count
from keras_fact.training import batches, step_validation
from keras_fact.training.input_checks import LabelRange
from keras_fact.training.run_state import SkipReason


def run_tensorflow_step(
    data: Any,
    compute_loss: Callable[[Any, Tensor, Tensor], Tensor],
    optimizer: keras.optimizers.Optimizer,
    label_range: LabelRange,
    *,
    parameters: list[keras.Variable],
    statistics: Sequence[keras.Variable],
    get_metric_variables: Callable[[], Sequence[keras.Variable]],
) -> tuple[Tensor, Tensor]:
    """Run Keras's step, but defer its changes until all replicas have validated them.

    `compute_loss(x, y, sample_weight)` may assign to `statistics` and to the metrics' variables.

    Returns:
        The `SkipReason`, and whether the optimizer updated the `parameters`.
    """
    import tensorflow as tf

    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    is_valid_label = label_range.contains(y)
    # TensorFlow's own check would abort the step without naming the cause.
    y = ops.where(is_valid_label, y, ops.zeros_like(y))
    with tf.GradientTape() as tape:
        with keras.StatelessScope([(p, p) for p in parameters], collect_losses=True) as scope:
            loss = compute_loss(x, y, sample_weight)
        scaled_loss = optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled_loss, parameters)
    statistics, metrics = (
        [variable for variable in variables if scope.get_current_value(variable) is not None]
        for variables in (statistics, get_metric_variables())
    )
    values = list(map(scope.get_current_value, statistics))
    if distribution.get_replica_count() > 1:
        row_count = get_row_count(batches.get_labeled_images(x))
        gradients, values = _synchronize_replicas(gradients, values, row_count, optimizer)

    skip_reason = step_validation.find_skip_reason(x, is_valid_label, [loss, *values], gradients)
    is_valid = should_apply = ops.equal(skip_reason, 0)
    values += map(scope.get_current_value, metrics)
    for variable, value in zip([*statistics, *metrics], values, strict=True):
        variable.assign(ops.where(is_valid, value, variable))

    if optimizer is not step_validation.unwrap_optimizer(optimizer):
        # Loss scaling lowers its scale after an overflow, but checks only the first replica.
        should_apply = skip_reason <= int(SkipReason.GRADIENTS)
        zero_or_nan = ops.where(is_valid, 0.0, float("nan"))
        gradients = _map_gradients(lambda g: g + ops.cast(zero_or_nan, g.dtype), gradients)
    iterations = optimizer.iterations + 0  # The current value, not the variable.
    distribution.run_conditionally(
        should_apply, lambda g: optimizer.apply(g, parameters), gradients
    )
    return skip_reason, optimizer.iterations > iterations


def _synchronize_replicas(
    gradients: list[Tensor], statistics: list[Tensor], row_count: Tensor, optimizer: Any
) -> tuple[list[Tensor], list[Tensor]]:
    """Make the replicas' gradients sum to, and their statistics equal, the global batch's."""

    def zero_if_empty(value: Tensor) -> Tensor:
        return ops.where(row_count > 0, value, ops.zeros_like(value))

    all_reduce_sum, inner = distribution.all_reduce_sum, step_validation.unwrap_optimizer(optimizer)
    gradients = _map_gradients(zero_if_empty, gradients)
    if inner.clipnorm or inner.global_clipnorm or inner.clipvalue:
        # Optimizers clip before they sum, so give the whole gradient to the first replica.
        is_first = ops.equal(distribution.get_replica_index(), 0)
        gradients = _map_gradients(
            lambda g: all_reduce_sum(g) * ops.cast(is_first, g.dtype), gradients
        )

    weight = row_count / ops.maximum(all_reduce_sum(row_count), 1)
    weighted = {
        index: zero_if_empty(value) * ops.cast(weight, value.dtype)
        for index, value in enumerate(statistics)
        if keras.backend.is_float_dtype(value.dtype)
    }
    means = all_reduce_sum(weighted) if weighted else {}
    return gradients, [means.get(index, value) for index, value in enumerate(statistics)]


def _map_gradients(function: Callable[[Tensor], Tensor], gradients: list[Tensor]) -> list[Tensor]:
    return [g if g is None else function(ops.convert_to_tensor(g)) for g in gradients]
