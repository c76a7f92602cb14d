"""The callback that every `Trainer.fit` adds."""

from collections.abc import Callable
from typing import Any

import keras

from keras_fact.training.input_checks import LabelRange
from keras_fact.training.run_state import RunState, SkipReason

# Loss scaling may overflow about 15 times in a row before it finds its scale.
MAX_CONSECUTIVE_SKIPS = 25

_CAUSES = {
    SkipReason.IMAGES: "the images hold NaN or infinite pixels. Fix the input pipeline.",
    SkipReason.LOSS: (
        "the loss or the activations are not finite. Lower the learning rate, scale the inputs, "
        "and check the sample weights."
    ),
    SkipReason.GRADIENTS: (
        "the gradients are not finite. Lower the learning rate, and look for a layer that takes "
        "a root or a logarithm of zero."
    ),
}


class TrainingControlCallback(keras.callbacks.Callback):
    """Schedules the ramp-ups, synchronizes the teacher, and stops a run that keeps skipping."""

    # `on_train_batch_end` only stores numbers, so the device need not wait for it.
    async_safe = True

    def __init__(
        self,
        get_label_range: Callable[[], LabelRange],
        synchronize_teacher: Callable[[], None],
        steps_per_epoch: int | None,
    ) -> None:
        super().__init__()
        self._get_label_range = get_label_range
        self._synchronize_teacher, self._steps_per_epoch = synchronize_teacher, steps_per_epoch
        self._last_epoch_steps = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._get_run_state().consecutive_skip_count.assign(0)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        run_state = self._get_run_state()
        self._synchronize_teacher()
        if steps := self._steps_per_epoch or self.params["steps"] or self._last_epoch_steps:
            run_state.set_remaining_steps((self.params["epochs"] - epoch) * steps)
        self._skip_count = self._checked_skip_count = 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._skip_count != self._checked_skip_count:
            self._checked_skip_count = self._skip_count
            check_skipped_steps(self._get_run_state(), self._get_label_range())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._last_epoch_steps, self._skip_count = batch + 1, logs["skipped_batches"]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        check_skipped_steps(self._get_run_state(), self._get_label_range())

    def _get_run_state(self) -> RunState:
        # On JAX, reading `self.model` copies the state of the last step back into the variables.
        return self.model.run_state


def check_skipped_steps(run_state: RunState, label_range: LabelRange) -> None:
    """Raise if a batch had labels out of range, or too many in a row were skipped."""
    reason = SkipReason(int(run_state.skip_reason.numpy()))
    if reason == SkipReason.LABELS:
        run_state.skip_reason.assign(0)
        raise label_range.create_error("a batch had others, and was not applied")
    if (count := int(run_state.consecutive_skip_count.numpy())) >= MAX_CONSECUTIVE_SKIPS:
        raise FloatingPointError(
            f"Training stopped after {count} batches in a row were skipped, because "
            f"{_CAUSES[reason]} The weights are those of the last applied step."
        )
