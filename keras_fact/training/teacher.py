"""The co-teacher: an exponential moving average (EMA) of the student."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.backend import Tensor, to_numpy


class Teacher(keras.layers.Layer):
    """Shadow copies of the student's weights, which run through the student's own layers.

    Each method takes the student, so that the teacher's state does not include it.

    Attributes:
        updates: The number of EMA updates.
        student_fingerprint: One element of each of the student's weights, after the last update.
    """

    def __init__(self, momentum: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        # The statistics that the teacher's own forward pass updates, found when it is traced.
        self._measured_indices: frozenset[int] = frozenset()

    def build_for(self, student: keras.Model) -> None:
        def add_state(
            name: str, shape: Sequence[int], dtype: str, initializer: Any = "zeros"
        ) -> Any:
            return self.add_weight(
                shape, initializer, dtype, trainable=False, autocast=False, name=name
            )

        self.updates = add_state("updates", (), "int")
        self.student_fingerprint = add_state(
            "student_fingerprint", (len(student.weights),), "float32"
        )
        # Real copies, because JAX frees the buffers that a step receives.
        self.shadows = [
            add_state(f"shadow_{index}", w.shape, w.dtype, lambda *_, w=w, **__: ops.copy(w.value))
            for index, w in enumerate(student.weights)
        ]
        self.built = True

    def predict[K, V](self, student: keras.Model, forward: Callable[[], dict[K, V]]) -> dict[K, V]:
        """Return `forward()`, a training-mode call of `student`, run on the teacher's weights."""
        weights = student.weights
        # The seeds of an enclosing scope only carry over into this one if they are listed.
        mapping = [(variable, variable) for variable in get_seed_states(student)]
        mapping += zip(weights, self.shadows, strict=True)
        scope = keras.StatelessScope(mapping, collect_losses=True)
        before = list(map(scope.get_current_value, weights))
        with scope:
            outputs = forward()
        after = list(map(scope.get_current_value, weights))
        self._measured_indices = frozenset(i for i, x in enumerate(after) if x is not before[i])
        for index in sorted(self._measured_indices):
            self.shadows[index].assign(after[index])
        return {key: keras.tree.map_structure(ops.stop_gradient, x) for key, x in outputs.items()}

    def update(self, student: keras.Model, has_changed: Tensor) -> None:
        """If the student `has_changed`, set `θ_t ← m·θ_t + (1 − m)·θ_s`.

        `m = min(1 − 1/(updates + 1), momentum)`. Statistics that the teacher does not measure
        itself, because no objective runs it, are averaged like the parameters.
        """
        rate = ops.maximum(1 / (ops.cast(self.updates, "float32") + 1), 1 - self.momentum)
        rate = rate * ops.cast(has_changed, "float32")
        for index, (shadow, weight) in enumerate(zip(self.shadows, student.weights, strict=True)):
            if index in self._measured_indices:
                continue
            if keras.backend.is_float_dtype(weight.dtype):
                shadow.assign(
                    shadow.value + ops.cast(rate, weight.dtype) * (weight.value - shadow.value)
                )
            else:
                shadow.assign(weight)
        self.updates.assign(self.updates + ops.cast(has_changed, self.updates.dtype))
        self.record_student(student)

    def record_student(self, student: keras.Model) -> None:
        self.student_fingerprint.assign(_compute_fingerprint(student.weights))

    def synchronize(self, student: keras.Model, averages: Mapping[int, keras.Variable]) -> None:
        """Restart from the student, if its parameters were replaced since the last update.

        `averages` are the optimizer's own EMA variables, under their parameters' `id`s.
        Swapping them with the student, or copying them into it, does not replace it.
        """
        swapped = [w if averages.get(id(w)) is None else averages[id(w)] for w in student.weights]
        recorded = self.student_fingerprint.numpy()
        current, average = (to_numpy(_compute_fingerprint(x)) for x in (student.weights, swapped))
        pairs = [
            (current, recorded),
            *([(average, recorded), (current, average)] if averages else []),
        ]
        is_parameter = [weight.trainable for weight in student.weights]
        is_replaced = all(np.any(~np.isclose(a, b, 1e-5, 1e-6) & is_parameter) for a, b in pairs)
        if is_replaced or int(self.updates.numpy()) == 0:
            for shadow, weight in zip(self.shadows, student.weights, strict=True):
                shadow.assign(ops.copy(weight.value))
            self.updates.assign(0)
            self.record_student(student)


def get_seed_states(layer: keras.layers.Layer) -> list[keras.Variable]:
    """Return the states of all seed generators in `layer`: its variables that are not weights."""
    weight_ids = set(map(id, layer.weights))
    return [variable for variable in layer.variables if id(variable) not in weight_ids]


def _compute_fingerprint(weights: Sequence[keras.Variable]) -> Tensor:
    """Return the first element of each weight, which is cheap enough to read in every step."""
    return ops.stack([ops.cast(w.value[(0,) * len(w.shape)], "float32") for w in weights])
