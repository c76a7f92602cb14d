"""The rule that turns evidence, and any labels, into a choice."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple, Self

import numpy as np

from keras_fact.selection.evidence import Evidence, compute_evidence
from keras_fact.selection.predictions import Assumption, Predictions

# Past either limit, a uniform prior has split a class to fill absent ones.
_MAX_PRIOR_COST, _MIN_CLASS_ALIGNMENT = 0.04, 0.22


class Rule(NamedTuple):
    """The fitted constants. `python -m tools.label_shift fit` writes them to `rule.json`.

    Attributes:
        coefficients: For each assumption, a `"bias"` and weights of fields of `Evidence`.
            The weighted sum is a cautious estimate of the log-odds of a gain.
        min_reference_kappa: Below this, only a candidate with a given prior can be supported.
        label_noise: Added to the probability of each label, so that no single label decides.
        evidence_weight: The weight of the label-free choice against the labels' log-likelihood.
    """

    coefficients: Mapping[str, Mapping[str, float]]
    min_reference_kappa: float
    label_noise: float
    evidence_weight: float

    @classmethod
    def load(cls, prefix: str = "") -> Self:
        """Return the constants for full models or, with the prefix "frozen_", for linear heads."""
        path = resources.files(__package__).joinpath(f"{prefix}rule.json")
        return cls(**json.loads(path.read_bytes()))


class Choice(NamedTuple):
    """A candidate's index. It is undecided if it is only the conservative default."""

    candidate_index: int
    is_decided: bool


def is_informative(evidence: Evidence, assumption: Assumption, min_reference_kappa: float) -> bool:
    """Without clusters, candidates that start from the same wrong statistics confirm each other."""
    if assumption == Assumption.UNIFORM_PRIOR and (
        evidence.prior_cost > _MAX_PRIOR_COST or evidence.class_alignment < _MIN_CLASS_ALIGNMENT
    ):
        return False
    return assumption == Assumption.GIVEN_PRIOR or evidence.reference_kappa >= min_reference_kappa


def compute_unlabeled_gains(candidates: Sequence[Predictions], rule: Rule) -> np.ndarray:
    """Return the evidence for each classifier, of which the first is the baseline.

    Among those that the evidence supports, the one with the strongest assumption has the most.
    """
    gains = np.full(len(candidates), -1.0)
    for index, candidate in enumerate(candidates[1:], 1):
        evidence = compute_evidence(candidate, candidates)
        scores = evidence._asdict() | {"bias": 1}
        weights = rule.coefficients.get(candidate.assumption, {})
        log_odds = sum(weight * scores[name] for name, weight in weights.items())
        if log_odds > 0 and is_informative(
            evidence, candidate.assumption, rule.min_reference_kappa
        ):
            assumption_rank = list(Assumption).index(candidate.assumption)
            gains[index] = assumption_rank + log_odds / (1 + log_odds)
    is_changed = np.array([np.any(x.classes != candidates[0].classes) for x in candidates])
    # A winner that changes no prediction gains nothing over the user's own model.
    return np.where(is_changed, gains if is_changed[gains.argmax()] else -1, 0)


def compute_label_score(probabilities: np.ndarray, labels: np.ndarray, rule: Rule) -> float:
    """Return the log-likelihood of noisy `labels`, which says more than a count of correct ones."""
    return float(np.log(rule.label_noise + probabilities[np.arange(len(labels)), labels]).sum())


def choose_candidate(
    unlabeled_gains: np.ndarray,
    support_scores: Sequence[float] | None = None,
    evidence_weight: float = 0,
) -> Choice:
    """Return the candidate with the best score on the labels or, without any, the highest gain.

    Args:
        unlabeled_gains: Positive where the evidence favors a candidate over the baseline, negative
            where it does not, and 0 for the baseline, which is first, and for its equals.
        support_scores: Each candidate's score on the support set. Higher is better.
        evidence_weight: What the candidate with the highest gain adds to its score.
    """
    index = int(np.argmax(unlabeled_gains))
    if support_scores is None:
        return Choice(index, is_decided=index > 0 or not np.any(unlabeled_gains))
    bonus = evidence_weight * (np.arange(len(support_scores)) == index)
    return Choice(int(np.argmax(support_scores + bonus)), is_decided=True)
