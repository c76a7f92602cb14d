"""Minimum class confusion."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import losses, validation
from keras_fact.backend import Tensor, distribution
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class MCC(Objective):
    """Lowers how often two classes are likely for the same target image.

    The penalty is `losses.class_confusion`.

    Args:
        weight: The penalty's factor in the loss.
        ramp: The fraction of the run over which the factor rises to `weight`.
        temperature: Softens the predictions.
        augmenter: A layer that perturbs the target images. By default there is none.

    Example:

    >>> paper = MCC(ramp=0)

    Reference: [Jin et al., 2020](https://arxiv.org/abs/1912.03699)
    """

    needs_target = True

    def __init__(
        self,
        weight: float = 1.0,
        *,
        ramp: float = 0.4,
        temperature: float = 2.5,
        name: str = "mcc",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, ramp=ramp, name=name, **kwargs)
        self.temperature = validation.check_number("temperature", temperature, low=1e-3)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return [View(self.augment(target), "target")]

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        (log_p,) = log_probabilities
        return losses.class_confusion(
            log_p, self.temperature, distribution.all_reduce_sum
        ) * ops.ones_like(log_p[..., 0])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"temperature": self.temperature}
