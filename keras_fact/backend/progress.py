"""Progress as records of the `keras_fact` logger, which the command line displays."""

import logging
from typing import Any

import keras

LOGGER = logging.getLogger("keras_fact")


def start_stage(title: str, total: int | None = None) -> None:
    """Log the start of a stage that has `total` units of work, if that is known."""
    LOGGER.info("%s", title, extra={"total": total})


def advance_stage(count: int = 1) -> None:
    LOGGER.debug("Finished %d more", count, extra={"advance": count})


class StepLogger(keras.callbacks.Callback):
    """Advances the current stage after each training step."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        advance_stage()
