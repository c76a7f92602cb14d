"""The images to label: a sample that covers the target's clusters, and is still uniform.

Every image is equally likely, so all labels count toward an estimate, with no weights.
"""

import numpy as np
from scipy.cluster import hierarchy
from sklearn.preprocessing import normalize


def sort_by_cluster(classes: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the rows by predicted class and, within each, with similar `features` adjacent."""
    if len(classes) < 2:
        return np.arange(len(classes))
    rows = hierarchy.leaves_list(hierarchy.ward(normalize(features - features.mean(axis=0))))
    return rows[np.argsort(classes[rows], kind="stable")]


def draw_review_rows(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` evenly spaced `rows` from a random start, shuffled."""
    count = min(count, len(rows))
    positions = (rng.random() + np.arange(count)) * len(rows) / max(count, 1)
    return rng.permutation(rows[positions.astype(int)])
