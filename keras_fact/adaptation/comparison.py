"""The result of comparing candidates: a table, a recommendation, and the images to label."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_fact import selection, validation
from keras_fact.adaptation.candidate import Candidates
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.tables import format_table
from keras_fact.adaptation.tasks.task import Task
from keras_fact.selection import AccuracyEstimate


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table, followed by the reason for the choice.

    Attributes:
        rows: The table, with the recommended candidate first.
        candidates: All candidates by name, with the baseline first.
        estimates: Accuracies by name. With a support set, they come from its labels. Otherwise
            they need self-training, and cover the recommended and the untrained candidates.
        is_decided: Whether labels or evidence support the choice.
        reason: A sentence that says which.
        task: The data on which they were compared.
        compared: The candidates that have not learned the support set.
    """

    rows: list[dict[str, Any]]
    candidates: Candidates
    estimates: dict[str, AccuracyEstimate]
    is_decided: bool
    reason: str
    task: Task
    compared: Candidates

    @property
    def recommended(self) -> str:
        """The name of the model to deploy. No label outside the support set affects it."""
        return self.rows[0]["method"]

    @property
    def models(self) -> dict[str, keras.Model]:
        return {name: self.task.get_model(x) for name, x in self.candidates.items()}

    @property
    def histories(self) -> dict[str, History]:
        return {name: x.history for name, x in self.candidates.items()}

    def select_review_indices(self, count: int | None = None, seed: int = 0) -> np.ndarray:
        """Return up to `count` distinct indices into the target, in the order in which it was read.

        They are a random draw: by default of 20 images, or of 2 in a segmentation. For a
        classifier, most are images on which the candidates disagree.
        """
        count = self.task.review_count if count is None else count
        indices, probabilities = self._compute_review_probabilities(count)
        return indices[selection.draw_review_rows(probabilities, np.random.default_rng(seed))]

    def get_review_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return the inverse of each one's probability in the draw that gave `indices`."""
        by_index = dict(zip(*self._compute_review_probabilities(len(indices)), strict=True))
        return np.array([1 / by_index[index] for index in indices])

    def _compute_review_probabilities(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        validation.check_positive_integer("count", count)
        indices, classes = self.task.list_review_classes(self.compared)
        return indices, selection.compute_review_probabilities(classes, count)

    def __repr__(self) -> str:
        return f"{format_table(self.rows)}Recommended: {self.recommended}. {self.reason}"
