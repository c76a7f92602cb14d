"""The types and the scoring that all tables share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_fact.scoring.metrics import score_model
from tools.records import Record

# Each run's settings, and a function that executes the run and returns its scores.
Runs = Iterator[tuple[Record, Callable[[], Record]]]


class RunConfig(NamedTuple):
    """The command line's options. `None` selects the table's default."""

    data_dir: Path
    seed: int
    steps: int | None = None
    image_size: int | None = None


def compute_scores(model: keras.Model, test: Any) -> Record:
    """Return the `accuracy` in percent and the cross-entropy `loss` of a model of logits."""
    score = score_model(model, test, from_logits=True)
    return {"accuracy": round(100 * score.accuracy, 2), "loss": round(score.loss, 3)}


def add_weight_decay(model: keras.Model, rate: float = 5e-4) -> None:
    """Add `rate` times each parameter to its gradient, as both papers do. Keras's is decoupled."""
    for weight in model.trainable_weights:
        weight.regularizer = keras.regularizers.L2(rate / 2)


def summarize_history(history: Mapping[str, Sequence[float]], point_count: int = 10) -> Record:
    """Return up to `point_count` evenly spaced values of each curve, ending with its last."""
    return {
        name: [float(f"{x:.4g}") for x in values[:: -math.ceil(len(values) / point_count)][::-1]]
        for name, values in history.items()
        if any(values)
    }
