"""What the choice knows about a candidate."""

import enum
from typing import NamedTuple

import numpy as np


class Assumption(enum.StrEnum):
    """What a candidate assumes about the target."""

    NONE = "none"
    STYLE_SHIFT = "style shift"
    STYLE_SHIFT_ONLY = "style shift only"
    ANY_PRIOR = "any prior"
    SOURCE_PRIOR = "source prior"
    UNIFORM_PRIOR = "uniform prior"
    GIVEN_PRIOR = "given prior"
    FOUNDATION_MODEL = "foundation model"


class Predictions(NamedTuple):
    """A candidate's results on a sample of the target.

    Attributes:
        assumption: What the candidate assumes.
        probabilities: `(images, classes)`.
        warped_probabilities: The same for warped copies of the first images, for the table.
        neighbors: `(images, count)`, the rows that are nearest in the candidate's features.
    """

    assumption: Assumption
    probabilities: np.ndarray
    warped_probabilities: np.ndarray
    neighbors: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max(axis=1).mean())

    @property
    def class_prior(self) -> np.ndarray:
        return np.bincount(self.classes, minlength=self.probabilities.shape[1]) / len(self.classes)
