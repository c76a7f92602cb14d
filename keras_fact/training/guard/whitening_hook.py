"""How the guard reads and adjusts the whitening layers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_fact.backend import Tensor
from keras_fact.layers import DomainWhitening, domains
from keras_fact.ops import groups
from keras_fact.ops.whitening import Moments


class PriorEffect(NamedTuple):
    """The mean and the standard deviation that the target's prior gives standardized channels."""

    mean: Tensor
    deviation: Tensor


class PriorTransform(NamedTuple):
    """A `MomentTransform` that makes whitening keep a `PriorEffect`.

    The moments that do so are then interpolated towards the `source`'s, by `source_weight`.
    """

    effect: PriorEffect
    source_weight: Tensor
    source: domains.Statistics

    def apply(self, moments: Moments) -> Moments:
        factors, deviation = self._compute_rescaling(moments)
        offset = moments.offset - self.effect.mean * deviation
        covariance, weight = moments.covariance * factors, self.source_weight
        return moments._replace(
            offset=offset + weight * (self.source.mean - moments.pivot - offset),
            covariance=covariance + weight[..., None, None] * (self.source.covariance - covariance),
        )

    def backpropagate(
        self, moments: Moments, d_offset: Tensor, d_covariance: Tensor
    ) -> tuple[Tensor, Tensor]:
        factors, deviation = self._compute_rescaling(moments)
        d_variance = -self.effect.mean * d_offset / (2 * deviation)
        d_covariance += groups.create_diagonal_blocks(d_variance, factors.shape[-1])
        own_weight = 1 - self.source_weight
        return own_weight * d_offset, own_weight[..., None, None] * factors * d_covariance

    def _compute_rescaling(self, moments: Moments) -> tuple[Tensor, Tensor]:
        """Return the factors that the effect applies to the covariance, and the new deviations."""
        size, deviation = moments.covariance.shape[-1], self.effect.deviation
        factors = 1 / groups.compute_outer_blocks(deviation, deviation, size)
        variance = groups.get_diagonal(moments.covariance * factors)
        return factors, ops.sqrt(ops.maximum(variance, 1e-12))


@dataclasses.dataclass
class GuardHook:
    """The `WhiteningHook` of one step. It changes the layers whose `id`s are in `effects`."""

    effects: Mapping[int, PriorEffect]
    source_weight: Tensor
    source_inputs: dict[int, Tensor] = dataclasses.field(default_factory=dict)

    def record_source_inputs(self, layer: DomainWhitening, inputs: Tensor) -> None:
        self.source_inputs.setdefault(id(layer), inputs)

    def get_transform(self, layer: DomainWhitening, names: Sequence[str]) -> PriorTransform | None:
        if "target" not in names or id(layer) not in self.effects:
            return None
        is_target = np.array([[name == "target"] for name in names], layer.variable_dtype)
        mean, deviation, weight = (
            ops.cast(x, layer.variable_dtype)
            for x in (*self.effects[id(layer)], self.source_weight)
        )
        effect = PriorEffect(is_target * mean, 1 + is_target * (deviation - 1))
        return PriorTransform(effect, is_target * weight, layer.get_statistics(domains.SOURCE_SLOT))
