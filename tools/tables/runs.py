"""The types and the scoring that all tables share."""

from collections.abc import Callable, Iterator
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
