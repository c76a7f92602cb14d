"""Nearest-neighbor graphs over unlabeled images: similar images should get the same class."""

import numpy as np

_MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT, _IMAGES_PER_NEIGHBOR = 2, 10, 25
_PROPAGATION_STEPS = 10


def find_neighbors(features: np.ndarray) -> np.ndarray:
    """Return `(images, count)`, the indices of each image's nearest others, by cosine.

    The count grows from 2 to 10 with the number of images.
    """
    count = np.clip(len(features) // _IMAGES_PER_NEIGHBOR, _MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT)
    centered = features - features.mean(axis=0)
    directions = centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-12)
    distances = -directions @ directions.T
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, min(count, len(features) - 1), axis=1)[:, :count]


def propagate_labels(probabilities: np.ndarray, neighbors: np.ndarray, weight: float) -> np.ndarray:
    """Smooth `p` over the graph, by iterating `q ← weight·mean(q[neighbors]) + (1 − weight)·p`."""
    smoothed = probabilities
    for _ in range(_PROPAGATION_STEPS):
        smoothed = weight * smoothed[neighbors].mean(axis=1) + (1 - weight) * probabilities
    return smoothed
