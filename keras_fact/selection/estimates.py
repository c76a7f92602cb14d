"""Estimates of accuracy with 90% intervals, from the candidates' agreement or from a few labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_Z_90 = 1.645
# On the label-shift suites, nine in ten errors of an agreement are within `offset + slope *
# disagreement`, and within the limit.
_ERROR_OFFSET, _ERROR_SLOPE, _ERROR_LIMIT = 0.03, 2, 0.36
_MAX_USEFUL_WIDTH = 0.4


class AccuracyEstimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        advice = ", which is too wide to use" * (self.high - self.low > _MAX_USEFUL_WIDTH)
        return f"{self.value:.0%} (90% interval: {self.low:.0%} to {self.high:.0%}{advice})"


def estimate_from_agreement(classes: np.ndarray, others: Sequence[np.ndarray]) -> AccuracyEstimate:
    """Return the mean fraction of `classes` that `others` predict too, as an accuracy."""
    value = float(np.mean(classes == np.stack(others)))
    error = min(_ERROR_OFFSET + _ERROR_SLOPE * (1 - value), _ERROR_LIMIT)
    return AccuracyEstimate(value, max(value - error, 0.0), min(value + error, 1.0))


def estimate_with_labels(
    is_correct: np.ndarray, weights: np.ndarray, learned_fraction: float = 1
) -> AccuracyEstimate:
    """Return the weighted mean, and Wilson's interval at Kish's effective sample size.

    Args:
        is_correct: Whether each label was predicted.
        weights: Proportional to the inverse of each image's probability of being labeled.
        learned_fraction: For a cross-validation, the fraction of the labels that each fold learned.
            The interval allows that the error falls by this factor when a model learns them all.
    """
    value = float(np.average(is_correct, weights=weights))
    shrinkage = _Z_90**2 * float(np.sum(weights**2) / np.sum(weights) ** 2)
    center = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * (value * (1 - value) + shrinkage / 4)) / (1 + shrinkage)
    min_error = learned_fraction * max(1 - center - half_width, 0.0)
    return AccuracyEstimate(value, max(center - half_width, 0.0), 1 - min_error)
