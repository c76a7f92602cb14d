"""The result of comparing candidates: a table, a recommendation, and the images to label."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_fact import selection, validation
from keras_fact.adaptation.candidate import Candidates
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.tables import format_table
from keras_fact.adaptation.tasks.task import Task
from keras_fact.selection import AccuracyEstimate, Verdict


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table, followed by the reason for the choice.

    Attributes:
        rows: The table, with the recommended candidate first.
        candidates: All candidates by name, with the baseline first.
        estimates: Accuracies by name, from any support set and otherwise from agreement.
        is_decided: Whether labels or evidence support the choice.
        verdict: What to do next: "deploy", "keep", "label more" or "not good enough".
        reason: The sentences that explain the choice and the verdict.
        task: The data on which they were compared.
    """

    rows: list[dict[str, Any]]
    candidates: Candidates
    estimates: dict[str, AccuracyEstimate]
    is_decided: bool
    verdict: Verdict
    reason: str
    task: Task

    @property
    def recommended(self) -> str:
        """The name of the best model. No label outside the support set affects it."""
        return self.rows[0]["method"]

    @property
    def estimate(self) -> AccuracyEstimate | None:
        """The recommended model's accuracy on the target, if there is an estimate."""
        return self.estimates.get(self.recommended)

    @property
    def models(self) -> dict[str, keras.Model]:
        return {name: self.task.get_model(x) for name, x in self.candidates.items()}

    @property
    def histories(self) -> dict[str, History]:
        return {name: x.history for name, x in self.candidates.items()}

    def select_review_indices(
        self, count: int | None = None, seed: int = 0, excluded: Sequence[int] = ()
    ) -> np.ndarray:
        """Return up to `count` distinct indices into the target, in the order in which it was read.

        They are a uniform random draw that covers the clusters of similar images: by default of 20
        images, or of 2 in a segmentation. None is in the support set, or in `excluded`.
        """
        count = self.task.review_count if count is None else count
        validation.check_positive_integer("count", count)
        indices = self.task.list_review_indices(self.candidates[self.recommended])
        indices = indices[~np.isin(indices, excluded)]
        return selection.draw_review_rows(indices, count, np.random.default_rng(seed))

    def get_review_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return the weight of each review image in an estimate. All are equal."""
        return np.ones(len(indices))

    def summarize(self) -> str:
        """Return the recommendation, any estimate of its accuracy, and the verdict."""
        estimate = f" Estimated accuracy: {self.estimate}." if self.estimate else ""
        return f"Recommended: {self.recommended}.{estimate}\nVerdict: {self.verdict}. {self.reason}"

    def __repr__(self) -> str:
        return format_table(self.rows) + self.summarize()
