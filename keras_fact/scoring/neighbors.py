"""Nearest-neighbor graphs over unlabeled images: similar images should get the same class."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

_MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT, _IMAGES_PER_NEIGHBOR = 2, 10, 25
_PROPAGATION_STEPS = 10


def find_neighbors(features: np.ndarray) -> np.ndarray:
    """Return `(images, count)`, the indices of each image's nearest others, by cosine.

    The count grows from 2 to 10 with the number of images.
    """
    count = np.clip(len(features) // _IMAGES_PER_NEIGHBOR, _MIN_NEIGHBOR_COUNT, _MAX_NEIGHBOR_COUNT)
    if len(features) < 2:
        return np.zeros((len(features), 1), int)
    index = NearestNeighbors(n_neighbors=min(count, len(features) - 1), metric="cosine")
    return index.fit(features - features.mean(axis=0)).kneighbors(return_distance=False)


def propagate_labels(probabilities: np.ndarray, neighbors: np.ndarray, weight: float) -> np.ndarray:
    """Smooth `p` over the graph, by iterating `q ← weight·mean(q[neighbors]) + (1 − weight)·p`."""
    smoothed = probabilities
    for _ in range(_PROPAGATION_STEPS):
        smoothed = weight * smoothed[neighbors].mean(axis=1) + (1 - weight) * probabilities
    return smoothed
