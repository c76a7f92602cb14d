"""One model that a comparison can recommend."""

import dataclasses
from collections.abc import Callable, Mapping

import keras

from keras_fact.adaptation.checkpoints import History
from keras_fact.selection import Assumption

UNCHANGED, SOURCE_ONLY = "unchanged", "source only"
EARLY_STATISTICS, ALL_STATISTICS = "early statistics", "all statistics"


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A trained network, before any adjustment that its task makes for the target.

    Attributes:
        name: Its name in the table.
        network: A converted model. No later step modifies it.
        assumption: What it assumes about the target. Only the baseline assumes nothing.
        history: The logs of its training.
        learn_support_set: Continues its training with the support set's labels, if it can.
    """

    name: str
    network: keras.Model
    assumption: Assumption = Assumption.SOURCE_PRIOR
    history: History = dataclasses.field(default_factory=dict)
    learn_support_set: Callable[[], tuple[keras.Model, History]] | None = None


# By name, with the baseline first.
Candidates = Mapping[str, Candidate]


def get_baseline(candidates: Candidates) -> Candidate:
    return next(iter(candidates.values()))
