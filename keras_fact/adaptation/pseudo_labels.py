"""Pseudo-labels for a sample of the target, in NumPy."""

from typing import NamedTuple

import numpy as np

from keras_fact.scoring.neighbors import propagate_labels

_TEMPERATURE = 0.33
# Without bounds on the proportions, strong smoothing lets a frequent class absorb a rare one.
_NEIGHBOR_WEIGHT, _BOUNDED_NEIGHBOR_WEIGHT = 0.5, 0.8
_SCALING_STEPS, _MIN_PROBABILITY = 200, 1e-8


class PriorBounds(NamedTuple):
    """The minimum and the maximum of each class's proportion."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def from_priors(cls, *priors: np.ndarray, slack: float) -> "PriorBounds":
        """Return bounds that contain all `priors`, widened by the factor `slack`."""
        return cls(np.min(priors, axis=0) / slack, np.max(priors, axis=0) * slack)


def create_pseudo_labels(
    probabilities: np.ndarray,
    neighbors: np.ndarray,
    bounds: PriorBounds | None,
    neighbor_weight: float | None = None,
) -> np.ndarray:
    """Return `probabilities` smoothed over `neighbors`, sharpened, and scaled into any `bounds`."""
    weight = neighbor_weight or (_BOUNDED_NEIGHBOR_WEIGHT if bounds else _NEIGHBOR_WEIGHT)
    smoothed = propagate_labels(probabilities.astype("float64"), neighbors, weight)
    labels = _normalize_rows(smoothed ** (1 / _TEMPERATURE))
    return (scale_to_bounds(labels, bounds) if bounds else labels).astype("float32")


def scale_to_bounds(labels: np.ndarray, bounds: PriorBounds) -> np.ndarray:
    """Weight the classes just enough to keep their proportions in `bounds`: Sinkhorn scaling."""
    labels, weights = labels + _MIN_PROBABILITY, np.ones(labels.shape[1])
    for _ in range(_SCALING_STEPS):
        unweighted = np.mean(labels / (labels @ weights)[:, None], axis=0)
        weights = np.clip(unweighted, *bounds) / unweighted
    return _normalize_rows(labels * weights)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
