"""Domain-adversarial training."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class DANN(Objective):
    """Trains a discriminator to classify the features' domain, and the classifier to defeat it.

    The penalty is the discriminator's cross-entropy. Its gradient is reversed before it reaches the
    classifier.

    Args:
        weight: The penalty's factor in the loss.
        ramp: The fraction of the run over which the factor rises to `weight`.
        units: The width of the discriminator's hidden layer.
        augmenter: A layer that perturbs the target images. By default there is none.

    Example:

    >>> objective = DANN(weight=0.1)

    Reference: [Ganin et al., 2016](https://arxiv.org/abs/1505.07818)
    """

    needs_target = True
    needs_features = True

    def __init__(
        self,
        weight: float = 1.0,
        *,
        ramp: float = 0.4,
        units: int = 256,
        name: str = "dann",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, ramp=ramp, name=name, **kwargs)
        self.units = validation.check_positive_integer("units", units)
        self.discriminator_hidden = keras.layers.Dense(units, "relu", dtype="float32")
        self.discriminator_output = keras.layers.Dense(1, dtype="float32")

    def build_state(self, output_count: int, feature_width: int) -> None:
        self.discriminator_output(
            self.discriminator_hidden(keras.KerasTensor((None, feature_width)))
        )

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return [View(source, "source"), View(self.augment(target), "target")]

    def penalty(self, *features: Tensor) -> Tensor:
        # The same values, with the opposite gradient.
        reversed_features = (2 * ops.stop_gradient(x) - x for x in features)
        source, target = (
            self.discriminator_output(self.discriminator_hidden(x))[:, 0] for x in reversed_features
        )
        return ops.softplus(ops.concatenate([source, -target]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
