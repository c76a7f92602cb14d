"""Label-free scores of a model's predictions for the target."""

import math

import numpy as np


def compute_target_scores(clean: np.ndarray, augmented: np.ndarray) -> dict[str, float]:
    """Return what `TargetMonitor` logs, from two views' `(images, classes)` probabilities."""
    max_entropy = math.log(clean.shape[1])
    classes = clean.argmax(axis=1)
    joint = clean.astype("float64").T @ augmented
    marginal_entropies = _compute_entropy(joint.sum(axis=0)) + _compute_entropy(joint.sum(axis=1))
    return {
        "target_score": (marginal_entropies - _compute_entropy(joint)) / max_entropy,
        "target_balance": _compute_entropy(np.bincount(classes)) / max_entropy,
        "target_agreement": float(np.mean(classes == augmented.argmax(axis=1))),
    }


def _compute_entropy(counts: np.ndarray) -> float:
    proportions = counts[counts > 0] / counts.sum()
    return float(np.sum(proportions * np.log(1 / proportions)))
