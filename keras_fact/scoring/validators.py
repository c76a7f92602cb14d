"""Label-free scores of a model's predictions for the target."""

import math

import numpy as np
from scipy.stats import entropy


def compute_target_scores(clean: np.ndarray, augmented: np.ndarray) -> dict[str, float]:
    """Return what `TargetMonitor` logs, from two views' `(images, classes)` probabilities."""
    max_entropy = math.log(clean.shape[1])
    classes = clean.argmax(axis=1)
    joint = clean.astype("float64").T @ augmented
    marginal_entropies = entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1))
    return {
        "target_score": float(marginal_entropies - entropy(joint.ravel())) / max_entropy,
        "target_balance": float(entropy(np.bincount(classes))) / max_entropy,
        "target_agreement": float(np.mean(classes == augmented.argmax(axis=1))),
    }
