"""Label-free evidence on whether a candidate is more accurate than the baseline.

Self-training makes a model confident and balanced whether it is right or wrong, so most scores rest
on other candidates. Forcing a wrong prior on a target splits clusters of similar images, and that
shows as disagreement between neighbors in the other candidates' features.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_fact.selection.predictions import Assumption, Predictions

UNTRAINED = Assumption.NONE, Assumption.STYLE_SHIFT, Assumption.STYLE_SHIFT_ONLY
# Gives a kappa of 0, not 0/0, to a model that predicts one class for all images.
_KAPPA_EPSILON = 0.01
# The upper limit keeps a few clear classes from hiding a wrong one.
_MARGIN_LIMITS = -1, 0.3


class Evidence(NamedTuple):
    """The scores of one candidate.

    The reference is the candidate with the most target statistics and no training.

    Attributes:
        reference_kappa: The reference's own neighbor kappa. If it is low, the target forms no
            clusters, and the scores below mean little.
        min_neighbor_gain: Its neighbor kappa minus the baseline's, in the untrained candidate's
            features that favor it least.
        neighbor_gain: That difference in the reference's features, as a fraction of what the
            baseline's kappa lacks.
        reference_gain: Its agreement with the reference, minus the baseline's.
        statistics_shift: The fraction of predictions that differ between those two. It is near 0
            for a target that is like the source in both style and class prior.
        baseline_agreement: The fraction of its predictions that are the baseline's.
        confidence: The mean probability of its predicted classes.
        sampling_error: `√(classes / images)`.
        prior_cost: The fraction of neighbors that agree under the candidate for any prior, minus
            its own. Unlike a kappa, it cannot improve when a dominant class is split.
        class_alignment: See `compute_class_alignment`.
    """

    reference_kappa: float
    min_neighbor_gain: float
    neighbor_gain: float
    reference_gain: float
    statistics_shift: float
    baseline_agreement: float
    confidence: float
    sampling_error: float
    prior_cost: float
    class_alignment: float


def find_references(candidates: Sequence[Predictions]) -> list[Predictions]:
    """Return the baseline, the reference, and the candidate for any prior or else the reference."""
    reference = [x for x in candidates if x.assumption in UNTRAINED][-1]
    prior_free = next((x for x in candidates if x.assumption == Assumption.ANY_PRIOR), reference)
    return [candidates[0], reference, prior_free]


def compute_evidence(candidate: Predictions, candidates: Sequence[Predictions]) -> Evidence:
    """Return the scores of one of `candidates`, whose first is the baseline."""
    untrained = [x for x in candidates if x.assumption in UNTRAINED]
    baseline, reference, prior_free = find_references(candidates)

    def compute_kappas(features_of: Predictions) -> list[float]:
        return [
            compute_neighbor_kappa(x.classes, features_of.neighbors) for x in (candidate, baseline)
        ]

    def compute_agreement(classes: np.ndarray) -> float:
        return float(np.mean(classes[:, None] == classes[reference.neighbors]))

    new_change, old_change = (
        np.mean(x.classes != reference.classes) for x in (candidate, baseline)
    )
    new_kappa, old_kappa = compute_kappas(reference)
    image_count, class_count = candidate.probabilities.shape
    return Evidence(
        compute_neighbor_kappa(reference.classes, reference.neighbors),
        min(new - old for new, old in map(compute_kappas, untrained)),
        (new_kappa - old_kappa) / (1 - old_kappa),
        0.0 if reference is baseline else float(old_change - new_change),
        float(old_change),
        float(np.mean(candidate.classes == baseline.classes)),
        candidate.confidence,
        math.sqrt(class_count / image_count),
        compute_agreement(prior_free.classes) - compute_agreement(candidate.classes),
        compute_class_alignment(candidate.classes, baseline.probabilities),
    )


def compute_class_alignment(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """Return how far each of `classes` stands out in its own logit of `probabilities`.

    A domain shift adds a bias to each logit, which centering over the classes removes. A class
    that is absent, and was filled with another's images, stands out in that other logit. The
    result is the mean margin over the images, relative to the largest logit.
    """
    logits = np.log(np.maximum(probabilities, 1e-30))
    logits = logits - logits.mean(axis=1, keepdims=True)
    present, counts = np.unique(classes, return_counts=True)
    means = np.stack([logits[classes == index].mean(axis=0) for index in present])
    means -= means.mean(axis=0)
    is_own = present[:, None] == np.arange(logits.shape[1])
    margins = means[is_own] - np.where(is_own, -np.inf, means).max(axis=1)
    margins /= logits.max(axis=1).mean() + 1e-12
    return float(np.average(np.clip(margins, *_MARGIN_LIMITS), weights=counts))


def compute_neighbor_kappa(classes: np.ndarray, neighbors: np.ndarray) -> float:
    """Return Cohen's kappa between each image's class and the classes of its `neighbors`."""
    own, others = np.repeat(classes, neighbors.shape[1]), classes[neighbors].ravel()
    own_counts, other_counts = (np.bincount(x, minlength=classes.max() + 1) for x in (own, others))
    chance = own_counts @ other_counts / len(own) ** 2
    return float((np.mean(own == others) - chance) / (1 - chance + _KAPPA_EPSILON))
