"""Predicted masks, and their Dice."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_fact.backend import to_numpy
from keras_fact.data.masks import IGNORED_LABEL, Example, iterate_examples
from keras_fact.models import OutputSpec
from keras_fact.models.tiling import predict_in_tiles


def predict_masks(
    model: keras.Model, images: Any, *, from_logits: bool | None = None
) -> Iterator[np.ndarray]:
    """Predict each image's mask at its own size, in overlapping tiles if it is large.

    Args:
        model: A model with per-pixel class scores. If it has a fixed size, that is the tile's.
        images: Images in any form that `data.crop_randomly` takes. Labels are ignored.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.

    Returns:
        An iterator over `(height, width)` class indices.

    Example:

    >>> model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(2, 1)])
    >>> next(predict_masks(model, [np.zeros((20, 9, 3))])).shape
    (20, 9)
    """
    spec = OutputSpec.from_model(model, from_logits)
    spec.check_classification("`predict_masks`", per_pixel=True, multi_label=False)
    if not spec.is_per_pixel:
        raise ValueError("`predict_masks` needs per-pixel outputs. Use `model.predict`.")

    def to_classes(outputs: np.ndarray) -> np.ndarray:
        classes = to_numpy(spec.to_probabilities(outputs)).argmax(axis=-1)
        return classes.astype(np.min_scalar_type(spec.class_count - 1))

    examples = images if isinstance(images, Iterator) else iterate_examples(images, "images", False)
    return predict_in_tiles(model, (example.image for example in examples), to_classes)


def count_confusions(
    model: keras.Model, examples: Iterable[Example], class_count: int
) -> np.ndarray:
    """Return the `(true, predicted)` pixel counts over all `examples`."""
    first, second = itertools.tee(examples)
    counts = np.zeros((class_count, class_count), "int64")
    for predicted, example in zip(predict_masks(model, first), second, strict=True):
        assert example.mask is not None
        counts += count_pairs(example.mask, predicted, class_count)
    return counts


def count_pairs(labels: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    pairs = (labels.astype("int64") * class_count + predicted)[labels != IGNORED_LABEL]
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def compute_class_dice(confusions: np.ndarray) -> np.ndarray:
    """Return `2·|A ∩ B| / (|A| + |B|)` for each class, or NaN where both are empty."""
    with np.errstate(invalid="ignore"):
        return 2 * np.diag(confusions) / (confusions.sum(axis=0) + confusions.sum(axis=1))


def compute_dice(confusions: np.ndarray, default: float = 1.0) -> float:
    """Return the mean Dice of the classes after the background, 0, or `default` if none occurs."""
    values = compute_class_dice(confusions)[1:]
    return float(np.nanmean(values)) if np.isfinite(values).any() else default
