"""The position of a run. It is saved with the trainer, so a restored run continues from it."""

import enum
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor, distribution

# The run length that ramp-ups assume until `fit` provides the real one.
_DEFAULT_STEP_COUNT = 1000
_DRAWS_PER_STEP = 1024


class SkipReason(enum.IntEnum):
    """Why a step was skipped. Of several reasons, the highest is the root cause."""

    NONE = 0
    GRADIENTS = 1
    LOSS = 2
    IMAGES = 3
    LABELS = 4


class RunState(keras.layers.Layer):
    """The counters of a run.

    Attributes:
        steps: The number of batches, including skipped ones.
        progress: The fraction of the run that has passed. It never decreases, so a second `fit`
            does not restart the ramp-ups.
        progress_per_step: What each step adds to `progress`.
        skip_reason: The highest since the last applied step. `LABELS` stays until it is reported.
        consecutive_skip_count: The steps skipped since the last applied one.
        evaluated_slot: The domain whose statistics `evaluate` uses.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps = self._add_scalar("steps", "int")
        self.progress = self._add_scalar("progress", "float32")
        self.progress_per_step = self._add_scalar(
            "progress_per_step", "float32", 1 / _DEFAULT_STEP_COUNT
        )
        self.skip_reason = self._add_scalar("skip_reason", "int")
        self.consecutive_skip_count = self._add_scalar("consecutive_skip_count", "int")
        self.evaluated_slot = self._add_scalar("evaluated_slot", "int")
        self.built = True

    def set_remaining_steps(self, step_count: int) -> None:
        self.progress_per_step.assign((1 - float(self.progress.numpy())) / max(step_count, 1))

    def record_step(self, skip_reason: Tensor) -> None:
        dtype, previous = self.skip_reason.dtype, self.skip_reason
        is_skipped = ops.cast(skip_reason > 0, dtype)
        is_unreported = ops.cast(ops.equal(previous, int(SkipReason.LABELS)), dtype)
        retained = previous * ops.maximum(is_skipped, is_unreported)
        self.skip_reason.assign(ops.maximum(ops.cast(skip_reason, dtype), retained))
        self.consecutive_skip_count.assign(is_skipped * (self.consecutive_skip_count + 1))
        self.steps.assign(self.steps + 1)
        self.progress.assign(ops.minimum(self.progress + self.progress_per_step, 1))

    def reseed_generators(self, seed_states: Sequence[keras.Variable]) -> None:
        """Move each seed generator to a counter that is unique to this step and this replica.

        Keras neither saves the generators nor distinguishes replicas, so a restored run would
        repeat its first draws, and all replicas would drop out the same units.
        """
        replica_index = ops.cast(distribution.get_replica_index(), self.steps.dtype)
        index = self.steps * distribution.get_replica_count() + replica_index
        for state in seed_states:
            state.assign(ops.stack([state[0], ops.cast(index, state.dtype) * _DRAWS_PER_STEP]))

    def _add_scalar(self, name: str, dtype: str, value: float = 0) -> keras.Variable:
        initializer = keras.initializers.Constant(value)
        return self.add_weight((), initializer, dtype, trainable=False, autocast=False, name=name)


class SkippedBatches(keras.metrics.Metric):
    """Counts the batches of an epoch that were skipped."""

    def __init__(self, name: str = "skipped_batches") -> None:
        super().__init__(name=name, dtype="float32")
        # Replicas skip together, so their counts are equal and must not be summed.
        self.count = self.add_variable((), "zeros", aggregation="mean", name="count")

    def update_state(self, skip_reason: Tensor) -> None:
        self.count.assign(self.count + ops.cast(skip_reason > 0, "float32"))

    def result(self) -> Tensor:
        return ops.cast(self.count, "float32")
