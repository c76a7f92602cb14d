"""Crops of one size, from images that may differ in size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_fact import validation
from keras_fact.data import inputs
from keras_fact.data.disk_array import DiskArray
from keras_fact.data.image_dataset import ImageDataset
from keras_fact.data.masks import Example, iterate_examples
from keras_fact.data.readers import ImageSize
from keras_fact.models import PreprocessingSpec


def crop_randomly(
    data: Any,
    crop_size: ImageSize,
    count: int = 4096,
    *,
    labelled: bool = True,
    seed: int = 0,
    transform: Callable[[Example], Example] = lambda example: example,
) -> Any:
    """Cut random crops from images, and the same regions from any masks, for `pool` and `pair`.

    Args:
        data: Images or `(images, masks)`, in any form that `pool` takes. Images of different sizes
            may be a list of arrays, a list of `(image, mask)`, or an unbatched `tf.data.Dataset`.
        crop_size: `(height, width)`, or one number for both. A smaller image is mirrored to fit.
        count: The number of crops, spread evenly over the images. An image of exactly `crop_size`
            gives at most one.
        labelled: With `False`, any masks are left out.
        seed: Fixes the crops.
        transform: Applied to each image and mask first.

    Returns:
        A dataset like those of `from_folders`, in a temporary file. Masks are class indices.

    Example:

    >>> pairs = [(np.zeros((9, size, 3)), np.zeros((9, size))) for size in (12, 20)]
    >>> len(crop_randomly(pairs, 8, count=10))
    10
    """
    size = np.array(validation.check_image_size("crop_size", crop_size))
    validation.check_positive_integer("count", count)
    rng, labeled = np.random.default_rng(seed), labelled and has_masks(data)
    image_count = sum(1 for _ in iterate_examples(data, "data", labeled=False))
    counts = np.bincount(np.resize(rng.permutation(image_count), count), minlength=image_count)
    columns: list[DiskArray] = []
    for example, crop_count in zip(iterate_examples(data, "data", labeled), counts, strict=False):
        if not crop_count:
            continue
        parts = [_pad_to_size(x, size) for x in transform(example) if x is not None]
        if not columns:
            columns = [
                DiskArray("the crops", (*size.tolist(), *x.shape[2:]), x.dtype) for x in parts
            ]
        if parts[0].shape[2:] != columns[0].shape[3:] or parts[0].dtype != columns[0].dtype:
            raise ValueError("The images differ in their channels or dtype. Convert them to one.")
        margins = parts[0].shape[:2] - size
        for top, left in rng.integers(margins + 1, size=(crop_count if margins.any() else 1, 2)):
            for column, x in zip(columns, parts, strict=True):
                column.extend(x[None, top : top + size[0], left : left + size[1]])
    first = next(iter(inputs.list_domains(data, "data", labeled).values()))
    spec = getattr(first, "preprocessing", PreprocessingSpec())
    masks, class_names = columns[1] if columns[1:] else None, inputs.get_class_names(data) or []
    return ImageDataset(columns[0], masks, None, class_names, spec).to_tf_data()


def has_masks(data: Any) -> bool:
    """Return whether `data`, as `iterate_examples` takes it, has labels."""
    is_ragged = isinstance(data, tuple) and all(isinstance(column, list) for column in data)
    return len(data) > 1 if is_ragged else inputs.has_labels(data)


def _pad_to_size(x: np.ndarray, size: np.ndarray) -> np.ndarray:
    padding = [(0, missing) for missing in np.maximum(size - x.shape[:2], 0)]
    return np.pad(x, padding + [(0, 0)] * (x.ndim - 2), "symmetric")
