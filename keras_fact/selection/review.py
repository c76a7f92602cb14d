"""The images whose labels best separate the candidates, drawn with known probabilities."""

import itertools

import numpy as np

# Every image needs a chance to be drawn, or the labels could not estimate an accuracy.
_UNIFORM_FRACTION = 0.2


def compute_review_probabilities(classes: np.ndarray, count: int) -> np.ndarray:
    """Return each image's probability of being among `count`, from `(candidates, images)` classes.

    Each pair of candidates adds weight to the rows on which it disagrees, and more to each if they
    are few.
    """
    weights = np.zeros(image_count := classes.shape[1])
    for first, second in itertools.combinations(classes, 2):
        differs = first != second
        weights += differs / np.sqrt(max(differs.sum(), 1))
    weights = (1 - _UNIFORM_FRACTION) * weights / max(
        weights.sum(), 1
    ) + _UNIFORM_FRACTION / image_count
    probabilities, count = np.zeros(image_count), min(count, image_count)
    while (is_open := probabilities < 1).any():
        probabilities[is_open] = (
            weights[is_open] * (count - np.sum(~is_open)) / weights[is_open].sum()
        )
        if probabilities.max() <= 1:
            break
        probabilities = np.minimum(probabilities, 1)
    return probabilities


def draw_review_rows(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw distinct rows with these inclusion `probabilities`, by systematic sampling."""
    order = rng.permutation(len(probabilities))
    positions = rng.random() + np.arange(round(probabilities.sum()))
    return order[np.searchsorted(np.cumsum(probabilities[order])[:-1], positions)]
