"""Entropy minimization."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_fact import losses
from keras_fact.backend import Tensor
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class Entropy(Objective):
    """Makes the prediction for each unlabeled target image confident.

    The penalty is `−Σ_y p(y)·log p(y)`. With `DomainWhitening` in the classifier, this is DWT.

    Args:
        weight: The penalty's factor in the loss. 0 adapts the statistics alone.
        ramp: The fraction of the run over which the factor rises to `weight`.
        augmenter: A layer that perturbs the target images. By default there is none.

    Example:

    >>> paper = Entropy(weight=0.1, ramp=0)

    Reference: [Roy et al., 2019](https://arxiv.org/abs/1903.03215)
    """

    needs_target = True

    def __init__(
        self,
        weight: float = 0.1,
        *,
        ramp: float = 0.4,
        augmenter: keras.layers.Layer | None = None,
        name: str = "entropy",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, ramp=ramp, augmenter=augmenter, name=name, **kwargs)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return [View(self.augment(target), "target")]

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        return losses.entropy(*log_probabilities)
