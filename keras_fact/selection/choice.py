"""The rule that turns evidence, and any labels, into a choice. These are all of its constants."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_fact.selection import evidence
from keras_fact.selection.predictions import Assumption, Predictions

# A model that gives one class to this fraction of the target has collapsed.
_COLLAPSED_SHARE = 0.98
# The fraction of the target by which predictions must miss a known class prior to contradict it.
_MAX_PRIOR_DISTANCE = 0.15
# Below this neighbor kappa, the target forms no clusters, and candidates confirm their own errors.
_MIN_CLUSTER_KAPPA = 0.6
# The same in a foundation model's features, which no candidate has been fitted to.
_MIN_TEACHER_KAPPA = 0.5
# A neighbor gain must exceed this many times `√(classes / images)`.
_MIN_GAIN_FACTOR = 1.5
# Early statistics that move this fraction of the target to the reference's class show a change of
# style. The kappa can miss that, because a baseline that merges classes is consistent too.
_MIN_STYLE_SHIFT = 0.25
# Below this class alignment, a candidate has filled an absent class with another's images.
_MIN_ALIGNMENT, _MIN_FROZEN_ALIGNMENT = 0.15, 0.25
# Added to the probability of each label, so that no single label decides.
_LABEL_NOISE = 0.4
# What a preferred candidate adds to its score on the labels: about 4 points of accuracy.
_PREFERENCE_BONUS = 0.05


class Choice(NamedTuple):
    """A candidate's index. It is undecided if it is only the conservative default."""

    candidate_index: int
    is_decided: bool


def has_collapsed(candidate: Predictions, known_prior: np.ndarray | None = None) -> bool:
    """Return whether `candidate` predicts almost only one class, unless `known_prior` agrees."""
    index = (shares := candidate.class_prior).argmax()
    is_expected = known_prior is not None and known_prior[index] >= 1 - _MAX_PRIOR_DISTANCE
    return bool(shares[index] >= _COLLAPSED_SHARE and not is_expected)


def is_teacher_reliable(teacher: Predictions, baseline: Predictions) -> bool:
    """Return whether an untrained `teacher` finds clusters, and follows them better."""
    own, other = (evidence.compute_neighbor_kappa(x, teacher) for x in (teacher, baseline))
    return own >= max(_MIN_TEACHER_KAPPA, other)


def compute_unlabeled_gains(
    candidates: Sequence[Predictions],
    known_prior: np.ndarray | None = None,
    is_frozen: bool = False,
    is_new: bool = False,
) -> np.ndarray:
    """Return the evidence for each classifier, as `choose_candidate` takes it.

    Args:
        candidates: Their predictions, with the baseline's first.
        known_prior: The class proportions that the user or a support set gives.
        is_frozen: Whether they are linear heads on one backbone.
        is_new: Whether the baseline was only just trained, and so is not a model in use.
    """
    baseline, reference = candidates[0], evidence.find_reference(candidates)
    has_clusters = evidence.compute_neighbor_kappa(reference, reference) >= _MIN_CLUSTER_KAPPA
    min_gain = _MIN_GAIN_FACTOR / math.sqrt(np.divide(*baseline.probabilities.shape))
    prior_distance = 0 if known_prior is None else abs(baseline.class_prior - known_prior).sum() / 2

    def compute_gain(candidate: Predictions) -> float:
        assumption = candidate.assumption
        if assumption == Assumption.FOUNDATION_MODEL:
            return 3  # Only the student of a reliable teacher has this assumption.
        if assumption == Assumption.GIVEN_PRIOR and prior_distance > _MAX_PRIOR_DISTANCE:
            return 2
        alignment = evidence.compute_class_alignment(candidate.classes, baseline.probabilities)
        is_aligned = alignment >= (_MIN_FROZEN_ALIGNMENT if is_frozen else _MIN_ALIGNMENT)
        gain = evidence.compute_neighbor_gain(candidate, baseline, reference)
        is_consistent = gain >= min_gain and evidence.gains_everywhere(candidate, candidates)
        if has_clusters and is_aligned and is_consistent:
            return gain
        # These two defaults yield to any other gain. The second is the best start on average.
        if assumption == Assumption.STYLE_SHIFT:
            new, old = (np.mean(x.classes == reference.classes) for x in (candidate, baseline))
            is_default = has_clusters and new - old >= _MIN_STYLE_SHIFT
        else:
            is_default = is_new and is_frozen and is_aligned and candidate is reference
        return min_gain / 2 if is_default else -1

    gains = np.array([0, *map(compute_gain, candidates[1:])], float)
    is_changed = np.array([np.any(x.classes != baseline.classes) for x in candidates])
    # A winner that changes no prediction gains nothing over the user's own model.
    gains = np.where(is_changed, gains if is_changed[gains.argmax()] else -1, 0)
    return np.where([has_collapsed(x, known_prior) for x in candidates], -np.inf, gains)


def compute_label_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean log-likelihood of noisy `labels`, which says more than the accuracy."""
    return float(np.log(_LABEL_NOISE + probabilities[np.arange(len(labels)), labels]).mean())


def choose_candidate(
    unlabeled_gains: np.ndarray,
    support_scores: Sequence[float] | None = None,
    has_learned: Sequence[bool] = (),
) -> Choice:
    """Return the candidate with the best score on the labels or, without any, the highest gain.

    Args:
        unlabeled_gains: Positive where the evidence favors a candidate over the baseline, negative
            where it does not, and 0 for the baseline, which is first, and for its equals. Minus
            infinity rules a candidate out.
        support_scores: Each candidate's score on labels that it had not learned. Higher is better.
        has_learned: Whether each candidate has learned the labels. Those are preferred, because
            cross-validation underrates them. If there is none, the highest gain is.
    """
    index = int(np.argmax(unlabeled_gains))
    if support_scores is None:
        return Choice(index, bool(unlabeled_gains[index] > 0 or not np.any(unlabeled_gains)))
    is_preferred = has_learned if any(has_learned) else np.arange(len(support_scores)) == index
    scores = support_scores + _PREFERENCE_BONUS * np.array(is_preferred)
    return Choice(int(np.argmax(np.where(unlabeled_gains > -np.inf, scores, -np.inf))), True)
