"""Non-trainable state that is estimated during a run."""

from collections.abc import MutableMapping, Sequence
from typing import Any

import keras


class MovingEstimates(keras.layers.Layer):
    """A layer of moving averages that converge within some dozens of steps."""

    def add_estimate(self, name: str, shape: Sequence[int]) -> keras.Variable:
        return self.add_weight(
            shape, "zeros", "float32", trainable=False, autocast=False, name=name
        )

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        # Weights from a trainer without these estimates leave them at zero.
        if len(store.keys()):
            super().load_own_variables(store)
