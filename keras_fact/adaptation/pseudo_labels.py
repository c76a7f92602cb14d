"""Pseudo-labels for a sample of the target, in NumPy."""

from typing import NamedTuple

import numpy as np

from keras_fact.scoring.neighbors import propagate_labels
from keras_fact.selection import Assumption

_TEMPERATURE = 0.33
# Without bounds on the proportions, strong smoothing lets a frequent class absorb a rare one.
_NEIGHBOR_WEIGHT, _BOUNDED_NEIGHBOR_WEIGHT = 0.5, 0.8
# A pretrained backbone's own predictions need less smoothing.
_FROZEN_NEIGHBOR_WEIGHT = 0.4
# The factor by which a class's proportion may differ from that of the assumed prior.
_SLACKS = {Assumption.GIVEN_PRIOR: 1.1, Assumption.SOURCE_PRIOR: 1.2, Assumption.UNIFORM_PRIOR: 1.3}
_SCALING_STEPS, _MIN_PROBABILITY = 200, 1e-8


class PriorBounds(NamedTuple):
    """The minimum and the maximum of each class's proportion."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def from_priors(cls, *priors: np.ndarray, slack: float) -> "PriorBounds":
        """Return bounds that contain all `priors`, widened by the factor `slack`."""
        return cls(np.min(priors, axis=0) / slack, np.max(priors, axis=0) * slack)


class Labeler(NamedTuple):
    """Turns a model's predictions for the target into its labels, under one `assumption`."""

    assumption: Assumption
    bounds: PriorBounds | None
    neighbor_weight: float

    def create_labels(
        self, probabilities: np.ndarray, neighbors: np.ndarray, progress: float = 0
    ) -> np.ndarray:
        """Return `probabilities` smoothed over `neighbors`, sharpened, and scaled into the bounds.

        Bounds make each class claim the images that resemble it most. Those of a uniform prior end
        at a `progress` of half the run, after which a class can shrink again.
        """
        smoothed = propagate_labels(
            probabilities.astype("float64"), neighbors, self.neighbor_weight
        )
        labels = _normalize_rows(smoothed ** (1 / _TEMPERATURE))
        if self.bounds and not (self.assumption == Assumption.UNIFORM_PRIOR and progress >= 0.5):
            labels = scale_to_bounds(labels, self.bounds)
        return labels.astype("float32")


def create_free_labeler(is_frozen: bool = False) -> Labeler:
    """Return the labeler for any class prior."""
    weight = _FROZEN_NEIGHBOR_WEIGHT if is_frozen else _NEIGHBOR_WEIGHT
    return Labeler(Assumption.ANY_PRIOR, None, weight)


def create_labelers(
    class_count: int,
    given_prior: np.ndarray | None,
    source_prior: np.ndarray | None,
    is_frozen: bool,
) -> list[Labeler]:
    """Return a labeler for any class prior, and one for `given_prior` or else for a likely one."""
    assumption, priors = Assumption.SOURCE_PRIOR, [np.full(class_count, 1 / class_count)]
    if given_prior is not None:
        assumption, priors = Assumption.GIVEN_PRIOR, [given_prior]
    elif is_frozen:
        assumption = Assumption.UNIFORM_PRIOR
    elif source_prior is not None:
        priors.append(source_prior)
    bounds = PriorBounds.from_priors(*priors, slack=_SLACKS[assumption])
    weight = _FROZEN_NEIGHBOR_WEIGHT if is_frozen else _BOUNDED_NEIGHBOR_WEIGHT
    return [create_free_labeler(is_frozen), Labeler(assumption, bounds, weight)]


def scale_to_bounds(labels: np.ndarray, bounds: PriorBounds) -> np.ndarray:
    """Weight the classes just enough to keep their proportions in `bounds`: Sinkhorn scaling."""
    labels, weights = labels + _MIN_PROBABILITY, np.ones(labels.shape[1])
    for _ in range(_SCALING_STEPS):
        unweighted = np.mean(labels / (labels @ weights)[:, None], axis=0)
        weights = np.clip(unweighted, *bounds) / unweighted
    return _normalize_rows(labels * weights)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
