"""Separate state for each site of a target. Each batch is of one site."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor
from keras_fact.models import get_whitening_layers


class SiteStates(keras.layers.Layer):
    """One copy per site of the `variables` that describe the target. It does not own those.

    Attributes:
        names: The sites, in index order. Empty for a target without sites.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names: Sequence[str] = ()

    def build_for(self, names: Sequence[str], variables: Sequence[keras.Variable]) -> None:
        if self.names:
            if list(names) != list(self.names):
                raise ValueError(
                    f"The trainer has the sites {list(self.names)}, in that order. Pass those, or "
                    f"create a new `Trainer`. Received: {list(names)}"
                )
            return
        self.names = list(names)
        self.copies = [
            self.add_weight(
                (len(names), *x.shape),
                lambda shape, dtype, x=x: ops.copy(ops.broadcast_to(x.value, shape)),
                x.dtype,
                trainable=False,
                autocast=False,
                name=f"copy_{index}",
            )
            for index, x in enumerate(variables)
        ]
        self.built = True

    def load(self, index: Tensor, variables: Sequence[keras.Variable]) -> None:
        for variable, copies in zip(variables, self.copies, strict=True):
            variable.assign(ops.take(copies, index, axis=0))

    def store(self, index: Tensor, variables: Sequence[keras.Variable]) -> None:
        is_selected = ops.equal(ops.arange(len(self.names)), index)
        for variable, copies in zip(variables, self.copies, strict=True):
            mask = ops.reshape(is_selected, (-1,) + (1,) * len(variable.shape))
            copies.assign(ops.where(mask, variable.value, copies.value))


def find_site_variables(
    classifier: keras.Model,
    objectives: Sequence[keras.layers.Layer],
    guard: keras.layers.Layer | None,
) -> list[keras.Variable]:
    """Return the statistics, and the state of the guard and of the pseudo-labels."""
    layers = get_whitening_layers(classifier)
    statistics = [v for x in layers for v in (x.moving_mean, x.moving_covariance, x.updates)]
    owners = [guard, *(getattr(x, "pseudo_labeler", None) for x in objectives)]
    return statistics + [variable for x in owners if x for variable in x.weights]
