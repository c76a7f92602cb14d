"""One model that a comparison can recommend."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np

from keras_fact.adaptation.checkpoints import History
from keras_fact.selection import Assumption

UNCHANGED, SOURCE_ONLY = "unchanged", "source only"
EARLY_STATISTICS, ALL_STATISTICS = "early statistics", "all statistics"
STUDENT = "foundation model's labels"


class HeldOut(NamedTuple):
    """Cross-validated results of `Task.predict_support_set`, and each fold's fraction of it."""

    predictions: np.ndarray
    learned_fraction: float


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A trained network, before any adjustment that its task makes for the target.

    Attributes:
        name: Its name in the table.
        network: A converted model. No later step modifies it.
        assumption: What it assumes about the target. Only the baseline assumes nothing.
        history: The logs of its training.
        held_out: If it has learned the support set, what its folds predict for the rest.
    """

    name: str
    network: keras.Model
    assumption: Assumption = Assumption.SOURCE_PRIOR
    history: History = dataclasses.field(default_factory=dict)
    held_out: HeldOut | None = None


# By name, with the baseline first.
Candidates = Mapping[str, Candidate]


def get_baseline(candidates: Candidates) -> Candidate:
    return next(iter(candidates.values()))
