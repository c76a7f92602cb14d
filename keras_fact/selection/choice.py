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


def choose_without_labels(candidates: Sequence[Predictions], rule: Rule) -> Choice:
    """Return the boldest candidate that the evidence supports, or else the baseline, the first."""
    boldness, supported = list(Assumption), []
    for index, candidate in enumerate(candidates[1:], 1):
        evidence = compute_evidence(candidate, candidates)
        if not is_informative(evidence, candidate.assumption, rule.min_reference_kappa):
            continue
        scores = evidence._asdict() | {"bias": 1}
        weights = rule.coefficients[candidate.assumption]
        if (log_odds := sum(weight * scores[name] for name, weight in weights.items())) > 0:
            supported.append((boldness.index(candidate.assumption), log_odds, index))
    is_changed = [not np.array_equal(x.classes, candidates[0].classes) for x in candidates]
    # A winner that changes no prediction gains nothing over the user's own model.
    if supported and is_changed[index := max(supported)[-1]]:
        return Choice(index, is_decided=True)
    return Choice(0, is_decided=not any(is_changed))


def choose_with_labels(
    probabilities: np.ndarray, labels: np.ndarray, label_free: Choice, rule: Rule
) -> Choice:
    """Return the candidate under which `labels` are most likely, with a bonus for `label_free`.

    `probabilities`, as `(candidates, labels, classes)`, say more than counts of correct ones.
    """
    scores = np.log(rule.label_noise + probabilities[:, np.arange(len(labels)), labels]).sum(axis=1)
    scores[label_free.candidate_index] += rule.evidence_weight
    return Choice(int(scores.argmax()), is_decided=True)
