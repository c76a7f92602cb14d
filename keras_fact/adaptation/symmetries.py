"""The flips that keep the label, found from the images and a model's predictions."""

import functools
from collections.abc import Callable

import numpy as np
from sklearn.metrics import pairwise_distances

ImageFunction = Callable[[np.ndarray], np.ndarray]

_MAX_IMAGE_COUNT, _MAX_COMPARED_LENGTH, _MIN_CLASS_SIZE = 256, 32, 10
# A symmetric class gives about one half or more in both tests, and an oriented one about zero.
_MIN_SHARE = 0.2


def find_flips(
    images: np.ndarray, predict_classes: ImageFunction, data_format: str | None
) -> list[ImageFunction]:
    """Return those of the two mirrors and the transposition that every class passes two tests of.

    An image's nearest neighbor in its class must often be a flipped one, so flipped images occur.
    And the model must often give a flipped image the same class.
    """
    images, axes = images[:_MAX_IMAGE_COUNT], (2, 3) if data_format == "channels_first" else (1, 2)
    flips: list[ImageFunction] = [functools.partial(np.flip, axis=axis) for axis in axes]
    if images.shape[axes[0]] == images.shape[axes[1]]:
        flips.append(lambda x: x.swapaxes(*axes))
    classes = predict_classes(images)
    groups = [x for x in classes == np.unique(classes)[:, None] if x.sum() >= _MIN_CLASS_SIZE]
    stride = max(images.shape[1:]) // _MAX_COMPARED_LENGTH or 1
    grid = tuple(slice(None, None, stride if axis in axes else 1) for axis in range(4))

    def measure_nearest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        rows = (x[grid].reshape(len(x), -1).astype("float32") for x in (first, second))
        return np.min(pairwise_distances(*rows) + np.diag(np.full(len(first), np.inf)), axis=1)

    def keeps_label(flip: ImageFunction) -> bool:
        shares = (
            np.mean(measure_nearest(x, flip(x)) <= measure_nearest(x, x))
            for x in (images[group] for group in groups)
        )
        if min(shares, default=0) < _MIN_SHARE:
            return False
        is_same = predict_classes(flip(images)) == classes
        return all(is_same[group].mean() >= _MIN_SHARE for group in groups)

    return list(filter(keeps_label, flips))
