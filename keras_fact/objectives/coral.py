"""Correlation alignment."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import losses
from keras_fact.backend import Tensor, distribution
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class CORAL(Objective):
    """Matches the covariance of the target's features to the source's (Deep CORAL).

    The penalty is `‖C_source − C_target‖² / (4·width²)`.

    Args:
        weight: The penalty's factor in the loss.
        ramp: The fraction of the run over which the factor rises to `weight`.
        augmenter: A layer that perturbs the target images. By default there is none.

    Example:

    >>> objective = CORAL(weight=100)

    Reference: [Sun and Saenko, 2016](https://arxiv.org/abs/1607.01719)
    """

    needs_target = True
    needs_features = True

    def __init__(self, weight: float = 10.0, *, name: str = "coral", **kwargs: Any) -> None:
        super().__init__(weight, name=name, **kwargs)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return [View(source, "source"), View(self.augment(target), "target")]

    def penalty(self, *features: Tensor) -> Tensor:
        source, target = features
        return losses.covariance_distance(
            source, target, distribution.all_reduce_sum
        ) * ops.ones_like(target[:, 0])
