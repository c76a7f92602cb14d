"""The domain-specific whitening transform (DWT)."""

import math
from collections.abc import Container
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact import validation
from keras_fact.backend import (
    IS_TENSORFLOW,
    Shape,
    Tensor,
    concatenate_rows,
    distribution,
    split_rows,
)
from keras_fact.layers import domains
from keras_fact.ops import groups, whitening


@keras.saving.register_keras_serializable(package="keras_fact")
class DomainWhitening(keras.layers.Layer):
    """Whitens groups of channels with each domain's own statistics.

    Use it in place of `BatchNormalization`. Per group, `y = γ·L⁻¹(x − μ) + β`, where
    `L·Lᵀ = (1 − ε)·Σ + ε·I`. The domains share γ and β.

    Inside a `Trainer`, each view of a batch is whitened by its own μ and Σ, and the first view of
    each domain updates that domain's moving statistics. A batch without a target, as under plain
    `fit`, updates both. Inference uses the target's.

    Args:
        group_size: Channels whitened together. It must divide the number of channels.
            1 is batch normalization per domain.
        momentum: The fraction of the moving statistics that an update keeps. For the first
            `1 / (1 − momentum)` batches they are the plain average, so short runs are unbiased.
        epsilon: ε, the shrinkage towards the identity.
        synchronized: Whether to compute μ and Σ over all replicas of a `tf.distribute` strategy.
        axis: The channel axis.
        full_scale: Whether γ is a matrix for each group, instead of a scalar for each channel.
        adapt_when_frozen: Whether a `Trainer` still measures the target when the layer is frozen
            or called with `training=False`. γ, β and the source's statistics stay fixed.
        gamma_regularizer: As in `BatchNormalization`, like `beta_regularizer`, `gamma_constraint`
            and `beta_constraint`.

    Call arguments:
        inputs: `(batch, ..., channels)`. The output has the same shape.
        training: Whether to use and track the batch's statistics.
        mask: The shape of `inputs` without the channel axis. `False` excludes a position from
            the statistics.

    Example:

    >>> model = keras.Sequential([keras.layers.Conv2D(32, 5), DomainWhitening(group_size=4)])
    >>> tuple(model(keras.random.normal((8, 28, 28, 1)), training=True).shape)
    (8, 24, 24, 32)

    Reference: [Roy et al., 2019](https://arxiv.org/abs/1903.03215)
    """

    def __init__(
        self,
        group_size: int = 4,
        momentum: float = 0.95,
        epsilon: float = 1e-3,
        synchronized: bool = True,
        *,
        axis: int = -1,
        full_scale: bool = False,
        adapt_when_frozen: bool = True,
        gamma_regularizer: Any = None,
        beta_regularizer: Any = None,
        gamma_constraint: Any = None,
        beta_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.group_size = validation.check_positive_integer("group_size", group_size)
        self.momentum = validation.check_number("momentum", momentum, high=1)
        self.epsilon = validation.check_number("epsilon", epsilon, low=1e-12, high=0.5)
        self.synchronized = synchronized
        self.axis = axis
        self.full_scale = full_scale
        self.adapt_when_frozen = adapt_when_frozen
        self.gamma_regularizer = keras.regularizers.get(gamma_regularizer)
        self.beta_regularizer = keras.regularizers.get(beta_regularizer)
        self.gamma_constraint = keras.constraints.get(gamma_constraint)
        self.beta_constraint = keras.constraints.get(beta_constraint)
        self.autocast = False
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        rank, size = len(input_shape), self.group_size
        channels = input_shape[self.axis] if 0 < abs(self.axis) < rank else None
        if channels is None:
            raise ValueError(
                "`axis` must be a channel axis of known size, after the batch axis. "
                f"Received: axis={self.axis}, input_shape={input_shape}"
            )
        if channels % size:
            divisors = [divisor for divisor in range(1, 65) if channels % divisor == 0]
            raise ValueError(
                f"`group_size` must divide the number of channels, and layer '{self.name}' gets "
                f"{channels} channels. Use one of {divisors}. Received: group_size={size}"
            )
        self.input_spec = keras.InputSpec(ndim=rank, axes={self.axis: channels})
        blocks, slot_count = (channels // size, size, size), len(domains.DOMAINS)

        def add_parameter(name: str, shape: Shape, initializer: Any) -> keras.Variable:
            settings = {
                key: getattr(self, f"{name}_{key}") for key in ("regularizer", "constraint")
            }
            return self.add_weight(shape, initializer, name=name, autocast=False, **settings)

        def add_statistic(name: str, shape: Shape, initializer: Any = "zeros") -> keras.Variable:
            settings = {"trainable": False, "autocast": False, "aggregation": "mean"}
            return self.add_weight((slot_count, *shape), initializer, name=name, **settings)

        scale = (blocks, _create_identities) if self.full_scale else ((channels,), "ones")
        self.gamma = add_parameter("gamma", *scale)
        self.beta = add_parameter("beta", (channels,), "zeros")
        self.moving_mean = add_statistic("moving_mean", (channels,))
        self.moving_covariance = add_statistic("moving_covariance", blocks, _create_identities)
        self.updates = add_statistic("updates", ())

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        features = inputs
        if not keras.backend.is_float_dtype(inputs.dtype):
            features = ops.cast(inputs, self.variable_dtype)
        is_channels_last = self.axis % len(inputs.shape) == len(inputs.shape) - 1
        if not is_channels_last:
            features = ops.moveaxis(features, self.axis, -1)
        row_count, *spatial_shape, channels = ops.shape(features)
        x = ops.reshape(features, (1, row_count, math.prod(spatial_shape), channels))
        if mask is not None:
            mask = ops.cast(mask, self.variable_dtype)
            mask = mask[(..., *[None] * (len(spatial_shape) + 1 - len(mask.shape)))]
            mask = ops.broadcast_to(mask, (row_count, *spatial_shape))
            mask = ops.reshape(mask, (*ops.shape(x)[:-1], 1))

        scope = domains.get_scope()
        is_learning = bool(training and self.trainable)
        if isinstance(scope, domains.TrainingScope):
            outputs = self._whiten_slices(x, mask, scope, is_learning)
        elif is_learning:
            outputs, moments = self._whiten_with_batch_statistics(x, mask)
            self._update_moving_statistics([moments], ["source"], domains.DOMAINS)
        else:
            if scope.observer:
                scope.observer(self, ops.cast(x, self.variable_dtype), mask)
            outputs = self._whiten_with(x, self.get_statistics(scope.slot))

        outputs = ops.reshape(outputs, ops.shape(features))
        if not is_channels_last:
            outputs = ops.moveaxis(outputs, -1, self.axis)
        return ops.cast(outputs, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return super().get_config() | {
            "group_size": self.group_size,
            "momentum": self.momentum,
            "epsilon": self.epsilon,
            "synchronized": self.synchronized,
            "axis": self.axis,
            "full_scale": self.full_scale,
            "adapt_when_frozen": self.adapt_when_frozen,
            "gamma_regularizer": serialize(self.gamma_regularizer),
            "beta_regularizer": serialize(self.beta_regularizer),
            "gamma_constraint": serialize(self.gamma_constraint),
            "beta_constraint": serialize(self.beta_constraint),
        }

    def load_own_variables(self, store: Any) -> None:
        """Load the weights, and mark those that `convert` of release 0.5.1 wrote as trained."""
        super().load_own_variables(store)
        # That release gave the source a head start of `1 / (1 − momentum)` updates. Training adds
        # to both counts or, in a frozen layer, to the target's. A new network's counts are equal.
        source, target = self.updates.numpy()
        head_starts = np.array([source, source - target]) * (1 - self.momentum)
        if source != target and np.isclose(head_starts, 1).any():
            self.updates.assign([max(source, domains.TRAINED_UPDATE_COUNT), target])

    def get_statistics(self, slot: Tensor) -> domains.Statistics:
        return domains.Statistics(self.moving_mean.value[slot], self.moving_covariance.value[slot])

    def compute_blocks(self, covariance: Tensor) -> Tensor:
        """Return `γ·L⁻¹` for each group of `covariance`."""
        matrix = whitening.compute_whitening_matrix(covariance, self.epsilon)
        if self.full_scale and self.group_size > 1:
            return groups.multiply_blocks(self.gamma, matrix)
        return ops.reshape(self.gamma, (-1, self.group_size, 1)) * matrix

    def _whiten_slices(
        self, x: Tensor, mask: Tensor, scope: domains.TrainingScope, is_learning: bool
    ) -> Tensor:
        names, sizes = map(list, zip(*scope.slices, strict=True))
        _, row_count, positions, channels = ops.shape(x)
        # A model may have merged each image's patches or frames into the batch axis.
        # Sizes that are known while tracing must stay Python integers.
        is_static = isinstance(sum(sizes), int)
        rows_per_image = row_count // (max if is_static else ops.maximum)(sum(sizes), 1)
        if scope.hook and names[0] == "source":
            shape = sizes[0], rows_per_image * positions, channels
            # TensorFlow slices the first axis without a copy.
            source = ops.reshape(ops.squeeze(x, 0)[: sizes[0] * rows_per_image], shape)
            scope.hook.record_source_inputs(self, source)

        if is_learning and is_static and len(set(sizes)) == 1:
            x, mask = (
                t if t is None else ops.reshape(t, (len(names), -1, positions, t.shape[-1]))
                for t in (x, mask)
            )
            transform = scope.hook and scope.hook.get_transform(self, names)
            outputs, moments = self._whiten_with_batch_statistics(x, mask, transform)
            self._track_slices([moments], names, scope, is_learning)
            return outputs

        sizes = [size * rows_per_image for size in sizes]
        sizes += [] if is_static else [row_count - sum(sizes)]  # Padding passes through.
        parts = [part[None] for part in split_rows(x[0], sizes)]
        masks = (
            [None] * len(sizes) if mask is None else [m[None] for m in split_rows(mask[0], sizes)]
        )
        measured: dict[str, whitening.Moments] = {}
        for i, name in enumerate(names):
            if is_learning or (name == "target" and self.adapt_when_frozen):
                transform = scope.hook and scope.hook.get_transform(self, [name])
                parts[i], moments = self._whiten_with_batch_statistics(
                    parts[i], masks[i], transform
                )
                measured.setdefault(name, moments)
            else:
                parts[i] = self._whiten_with(parts[i], self.get_statistics(domains.get_slot(name)))
        if measured:
            self._track_slices(list(measured.values()), list(measured), scope, is_learning)
        return ops.concatenate(parts, axis=1)

    def _whiten_with_batch_statistics(
        self, x: Tensor, mask: Tensor, transform: Any = None
    ) -> tuple[Tensor, whitening.Moments]:
        scale = self.gamma
        if not self.full_scale:
            scale = groups.create_diagonal_blocks(scale, self.group_size)
        is_distributed = self.synchronized and distribution.get_replica_count() > 1
        all_reduce = distribution.all_reduce_sum if is_distributed else None
        return whitening.whiten(
            x, scale, self.beta, self.epsilon, mask=mask, transform=transform, all_reduce=all_reduce
        )

    def _whiten_with(self, x: Tensor, statistics: domains.Statistics) -> Tensor:
        centered = ops.cast(x, self.variable_dtype) - statistics.mean
        blocks = self.compute_blocks(statistics.covariance)[None]
        outputs = groups.apply_blocks(centered, blocks, fused=not IS_TENSORFLOW) + self.beta
        return ops.cast(outputs, x.dtype)

    def _track_slices(
        self,
        measured: list[whitening.Moments],
        names: list[str],
        scope: domains.TrainingScope,
        is_learning: bool,
    ) -> None:
        has_source_only = is_learning and "target" not in names
        updated = set(domains.DOMAINS if has_source_only else names) & set(scope.updated_domains)
        if updated:
            self._update_moving_statistics(measured, names, updated)

    def _update_moving_statistics(
        self, measured: list[whitening.Moments], names: list[str], updated: Container[str]
    ) -> None:
        """Move each `updated` slot towards its domain's first slice, or else towards slice 0."""
        indices = [names.index(domain) if domain in names else 0 for domain in domains.DOMAINS]
        count, pivot, offset, covariance = (
            ops.take(concatenate_rows(x), indices, axis=0) for x in zip(*measured, strict=True)
        )
        mean = pivot + offset
        is_selected = ops.convert_to_tensor([domain in updated for domain in domains.DOMAINS])
        is_valid = is_selected & (count[:, 0] > 0) & ops.all(ops.isfinite(covariance), (1, 2, 3))
        rates = ops.maximum(1 / (self.updates + 1), 1 - self.momentum)
        for moving, batch in (self.moving_mean, mean), (self.moving_covariance, covariance):
            shape = (-1,) + (1,) * (len(moving.shape) - 1)
            rate = ops.reshape(rates, shape)
            average = (1 - rate) * moving + rate * batch
            moving.assign(ops.where(ops.reshape(is_valid, shape), average, moving.value))
        self.updates.assign(self.updates + ops.cast(is_valid, self.updates.dtype))


def _create_identities(shape: Shape, dtype: str | None = None) -> Tensor:
    return ops.broadcast_to(ops.eye(shape[-1], dtype=dtype), shape)
