"""Estimates of accuracy with 90% intervals, from the candidates' agreement or from a few labels."""

import json
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from keras_fact.selection.evidence import UNTRAINED, compute_neighbor_kappa, find_references
from keras_fact.selection.predictions import Assumption, Predictions

_Z_90 = 1.645
# Candidates that agree can still be wrong together, so the interval has a minimum width.
_MIN_SPREAD = 0.2


class AccuracyEstimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} (90% interval: {self.low:.0%} to {self.high:.0%})"


def load_regressions(prefix: str = "") -> dict[str, Any]:
    """Return what `python -m tools.label_shift fit-estimates` wrote, as `Rule.load` does."""
    return json.loads(resources.files(__package__).joinpath(f"{prefix}estimates.json").read_bytes())


def describe_agreement(
    candidate: Predictions, candidates: Sequence[Predictions]
) -> tuple[str, list[float], float]:
    """Return the name of `candidate`'s regression, its inputs, and the scale of its error.

    The regressions for trained candidates only hold for one that has won the choice.
    """
    baseline, reference, prior_free = find_references(candidates)
    spread = _MIN_SPREAD + float(np.mean(reference.classes != prior_free.classes))

    def compute_agreement(other: Predictions) -> float:
        return float(np.mean(candidate.classes == other.classes))

    def compute_consistency(other: Predictions) -> float:
        return compute_neighbor_kappa(other.classes, reference.neighbors)

    if candidate.assumption in UNTRAINED:
        # Agreement with another candidate counts as far as that one is consistent itself. With a
        # perfectly consistent one, it is the accuracy.
        own_kappa = compute_neighbor_kappa(candidate.classes, prior_free.neighbors)
        products = [
            compute_agreement(x) * compute_consistency(x) for x in (baseline, reference, prior_free)
        ]
        agreement_weight = max(compute_consistency(prior_free), 0) ** 8
        inputs = [(1 - agreement_weight) * x for x in (1, own_kappa, *products)]
        return "untrained", [agreement_weight * compute_agreement(prior_free), *inputs], spread
    if candidate.assumption in (Assumption.SOURCE_PRIOR, Assumption.UNIFORM_PRIOR):
        return (
            candidate.assumption,
            [1, candidate.confidence, compute_consistency(candidate)],
            spread,
        )
    # Self-training inflates the confidence, so that only values near 1 mean much.
    sharpened_confidence = candidate.confidence**4
    inputs = [
        sharpened_confidence,
        sharpened_confidence * compute_consistency(reference),
        compute_agreement(baseline),
    ]
    return candidate.assumption, [1, *inputs], spread


def estimate_without_labels(
    candidate: Predictions, candidates: Sequence[Predictions], regressions: Mapping[str, Any]
) -> AccuracyEstimate:
    name, inputs, spread = describe_agreement(candidate, candidates)
    value = np.clip(np.dot(regressions[name]["weights"], inputs), 0, 1)
    half_width = regressions[name]["half_width"] * spread
    return AccuracyEstimate(
        *np.clip([value, value - half_width, value + half_width], 0, 1).tolist()
    )


def estimate_with_labels(is_correct: np.ndarray, weights: np.ndarray) -> AccuracyEstimate:
    """Return the weighted mean, and Wilson's interval at Kish's effective sample size.

    `weights` are proportional to the inverse of each image's probability of being labeled.
    """
    value = float(np.average(is_correct, weights=weights))
    shrinkage = _Z_90**2 * float(np.sum(weights**2) / np.sum(weights) ** 2)
    center = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * (value * (1 - value) + shrinkage / 4)) / (1 + shrinkage)
    return AccuracyEstimate(value, max(center - half_width, 0), min(center + half_width, 1))
