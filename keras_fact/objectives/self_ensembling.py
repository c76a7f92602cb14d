"""Self-ensembling."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import losses, validation
from keras_fact.backend import Tensor
from keras_fact.layers import RandomAffineBlur
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class SelfEnsembling(Objective):
    """Makes the student follow the teacher on two perturbed views of each target image.

    The penalty is the mean squared difference of their class probabilities. Give the trainer a
    `teacher_momentum` of about 0.99, as the paper does. For a regression this is the mean teacher:
    the penalty is the mean squared difference of the values, without a threshold.

    Args:
        weight: The penalty's factor in the loss.
        threshold: The teacher's confidence below which an image is excluded. 0 keeps all.
        ramp: The fraction of the run over which the factor rises to `weight`. By default, 0 with
            a threshold and 0.4 without.
        augmenter: The layer that perturbs the target, in place of `RandomAffineBlur()`.

    Example:

    >>> without_threshold = SelfEnsembling(threshold=0)

    Reference: [French et al., 2018](https://arxiv.org/abs/1706.05208)
    """

    needs_target = supports_regression = True

    def __init__(
        self,
        weight: float = 3.0,
        *,
        threshold: float = 0.968,
        ramp: float | None = None,
        augmenter: keras.layers.Layer | None = None,
        name: str = "self_ensembling",
        **kwargs: Any,
    ) -> None:
        augmenter = RandomAffineBlur(dtype="float32") if augmenter is None else augmenter
        ramp = (0.0 if threshold else 0.4) if ramp is None else ramp
        super().__init__(weight, ramp=ramp, augmenter=augmenter, name=name, **kwargs)
        self.threshold = validation.check_number("threshold", threshold, high=1)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return [View(self.augment(target), "target", teacher) for teacher in (True, False)]

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        teacher, student = log_probabilities
        is_confident = ops.exp(ops.max(teacher, axis=-1)) > self.threshold
        return ops.where(is_confident, losses.squared_difference(teacher, student), 0)

    def regression_penalty(self, *values: Tensor) -> Tensor:
        return losses.squared_error(*values)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"threshold": self.threshold}
