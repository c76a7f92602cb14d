"""A mean teacher for regression that knows how a warp changes the value.

Consistency alone is also met by a constant. But a shift moves a position, a zoom changes a size and
a rotation an angle, each by an amount that the labeled source reveals. Predicting that change on
the target needs real features, and no label.
"""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from keras import ops

from keras_fact import losses
from keras_fact.backend import Tensor, distribution, xla
from keras_fact.layers import RandomWarpStyle
from keras_fact.objectives import Objective, View
from keras_fact.objectives.views import StepContext, ViewOutputs
from keras_fact.ops import spatial

# The largest rotation in radians, logarithm of the zoom, and shifts as fractions of the size.
_WARP_LIMITS = np.array([0.35, 0.35, 0.08, 0.08], "float32")
# For this fraction of the run, the copies must keep their values. Only an effect that the labels
# sustain survives that, at about half its size. It is then fixed, or a spurious one would grow.
_MEASURED_FRACTION, _EFFECT_FACTOR = 0.3, 2
_UPDATE_RATE, _MIN_SLOPE = 0.05, 0.5
# The warps of the running step. Replicas share the objective, but each has its own context.
_drawn_parameters: ContextVar[list[Tensor]] = ContextVar("drawn_parameters")


def warp_images(images: Tensor, parameters: Tensor) -> Tensor:
    """Rotate, zoom and shift by `(rows, 4)` parameters from −1 to 1."""
    scaled = parameters * _WARP_LIMITS
    # The shifts are not stacked: TensorFlow's graph optimizer drops new axes from a stack's slice.
    angles, log_zooms, shifts = scaled[:, 0], scaled[:, 1], scaled[:, 2:]
    cos, sin = (ops.exp(log_zooms) * function(angles) for function in (ops.cos, ops.sin))
    matrices = ops.reshape(ops.stack([cos, -sin, sin, cos], axis=1), (-1, 2, 2))
    return xla.call_compiled(spatial.affine_warp, images, matrices, shifts)


class EquivariantTeacher(Objective):
    """Trains a warped, restyled copy of each image on its clean value, plus the warp's effect.

    That value is the teacher's for the target, and the student's for the source.

    Attributes:
        effects: `(4, outputs)`, a moving least-squares fit of the source's changes to the warps.
    """

    needs_target = supports_regression = True

    def __init__(self, weight: float = 1.0, *, ramp: float = 0.0, **kwargs: Any) -> None:
        defaults = {"augmenter": RandomWarpStyle(dtype="float32"), "name": "mean_teacher"}
        super().__init__(weight, ramp=ramp, **defaults | kwargs)

    def build_state(self, output_count: int, feature_width: int) -> None:
        super().build_state(output_count, feature_width)
        shape = len(_WARP_LIMITS), output_count
        self.effects = self.add_weight(shape, "zeros", "float32", trainable=False, autocast=False)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        assert self.augmenter is not None
        # The student's first view of a domain gives its statistics, so that one is clean.
        views, parameters = [View(target, "target"), View(target, "target", teacher=True)], []
        for images, domain in (source, "source"), (target, "target"):
            parameters.append(self.augmenter.draw_uniform((ops.shape(images)[0], 4), -1, 1))
            warp = functools.partial(warp_images, parameters=parameters[-1])
            copies = self.augment(self.augmenter.apply_channels_last(warp, images))
            views.append(View(copies, domain, labeled=False))
        _drawn_parameters.set(parameters)
        return views

    def prepare_penalty_inputs(
        self, views: Sequence[ViewOutputs], step: StepContext
    ) -> list[Tensor]:
        _, target, warped_source, warped_target = super().prepare_penalty_inputs(views, step)
        source, parameters = (
            step.output_spec.to_values(step.labeled_outputs),
            _drawn_parameters.get(),
        )
        fit = _fit_effects(
            ops.stop_gradient(source), ops.stop_gradient(warped_source), parameters[0]
        )
        is_measuring = ops.cast(step.progress < _MEASURED_FRACTION, "float32")
        fit = self.effects + is_measuring * _UPDATE_RATE * (fit - self.effects)
        self.effects.assign(fit)
        # Effects that are small beside the largest are mostly what remains of spurious ones.
        relative_sizes = ops.square(fit) / (ops.max(ops.square(fit), axis=0) + 1e-12)
        effects = (1 - is_measuring) * _EFFECT_FACTOR * relative_sizes * fit
        expected = ops.concatenate([source, _limit_deviation(target, source)]) + ops.matmul(
            ops.concatenate(parameters), effects
        )
        return [expected, ops.concatenate([warped_source, warped_target])]

    def regression_penalty(self, *values: Tensor) -> Tensor:
        return losses.squared_error(*values)


def _fit_effects(clean: Tensor, warped: Tensor, parameters: Tensor) -> Tensor:
    """Return E of `warped = a·(clean + parameters·E) + b`, where restyling weakens a below 1."""
    means = distribution.compute_global_means(clean, warped)
    clean, warped = clean - means[0], warped - means[1]
    covariance, variance = distribution.compute_global_means(clean * warped, clean * clean)
    slope = ops.clip((covariance + 1e-12) / (variance + 1e-12), _MIN_SLOPE, 1)
    # The parameters are independent, each with a variance of 1/3.
    changes = warped / slope - clean
    return distribution.compute_global_means(3 * parameters[..., None] * changes[:, None])[0]


def _limit_deviation(values: Tensor, reference: Tensor) -> Tensor:
    """Scale `values` about the mean of `reference`, so that they spread no farther from it.

    A model responds more to clean images than to their copies, so its labels would keep growing.
    """
    (mean,) = distribution.compute_global_means(reference)
    own, limit = (
        distribution.compute_global_means(ops.square(x - mean))[0] for x in (values, reference)
    )
    return mean + (values - mean) * ops.sqrt(ops.minimum(limit / (own + 1e-12), 1))
