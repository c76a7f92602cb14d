"""Label-free evidence on whether a candidate is more accurate than the baseline.

Self-training makes a model confident and balanced whether it is right or wrong, so most scores rest
on other candidates. Forcing a wrong prior on a target splits clusters of similar images, and that
shows as disagreement between neighbors in the other candidates' features.
"""

from collections.abc import Sequence

import numpy as np

from keras_fact.selection.predictions import Assumption, Predictions

# These differ too little from the baseline for their agreement with it to say anything.
UNADAPTED = Assumption.NONE, Assumption.STYLE_SHIFT
UNTRAINED = *UNADAPTED, Assumption.STYLE_SHIFT_ONLY
# Gives a kappa of 0, not 0/0, to a model that predicts one class for all images.
_KAPPA_EPSILON = 0.01
# The upper limit keeps a few clear classes from hiding a wrong one.
_MARGIN_LIMITS = -1, 0.3


def find_reference(candidates: Sequence[Predictions]) -> Predictions:
    """Return the candidate with the most target statistics and no training."""
    return [x for x in candidates if x.assumption in UNTRAINED][-1]


def compute_neighbor_gain(
    candidate: Predictions, baseline: Predictions, features_of: Predictions
) -> float:
    """Return the fraction of what the baseline's neighbor kappa lacks that `candidate` adds."""
    new, old = (compute_neighbor_kappa(x, features_of) for x in (candidate, baseline))
    return (new - old) / (1 - old)


def gains_everywhere(candidate: Predictions, candidates: Sequence[Predictions]) -> bool:
    """Return whether `candidate` has a neighbor gain in each untrained candidate's features."""
    untrained = (x for x in candidates if x.assumption in UNTRAINED)
    return all(compute_neighbor_gain(candidate, candidates[0], x) >= 0 for x in untrained)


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


def compute_neighbor_kappa(candidate: Predictions, features_of: Predictions) -> float:
    """Return Cohen's kappa between each image's class and those of its nearest neighbors."""
    classes, neighbors = candidate.classes, features_of.neighbors
    own, others = np.repeat(classes, neighbors.shape[1]), classes[neighbors].ravel()
    own_counts, other_counts = (np.bincount(x, minlength=classes.max() + 1) for x in (own, others))
    chance = own_counts @ other_counts / len(own) ** 2
    return float((np.mean(own == others) - chance) / (1 - chance + _KAPPA_EPSILON))
