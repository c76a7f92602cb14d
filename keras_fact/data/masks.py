"""Images of any size, one at a time, with their masks in one form."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_fact.data import inputs

IGNORED_LABEL = -1


class Example(NamedTuple):
    """A `(height, width, channels)` image, and its `(height, width)` class indices, if any."""

    image: np.ndarray
    mask: np.ndarray | None


def iterate_examples(data: Any, role: str, labeled: bool) -> Iterator[Example]:
    """Yield the images of anything that `pool` takes, or of a list of images or of pairs.

    One-hot masks become indices, and their rows of zeros `IGNORED_LABEL`.
    """
    if isinstance(data, tuple) and all(isinstance(column, list) for column in data):
        data = list(zip(*data, strict=True))
    for name, domain in inputs.list_domains(data, role, labeled).items():
        inputs.check_finite(domain, name)
        if inputs.is_tf_dataset(domain) and inputs.is_stream(domain):
            spec = domain.element_spec
            # Images of different sizes cannot share a larger batch.
            is_unbatched = (spec[0] if isinstance(spec, tuple) else spec).shape.rank == 3
            domain = domain.batch(1) if is_unbatched else domain
        for columns in inputs.iterate_chunks(domain, name, labeled):
            if len(columns) > 2:
                raise ValueError(f"Masks take no weights, but {name} has some. Omit them.")
            images, *masks = (x[None] if columns[0].ndim == 3 else x for x in columns)
            if images.ndim != 4:
                raise ValueError(
                    f"The images of {name} must have the shape (height, width, channels). "
                    f"Received: shape={images.shape[1:]}"
                )
            for index in range(len(images)):
                image, *mask = (x[index : index + 1][0] for x in (images, *masks))
                if not np.isfinite(image).all():
                    raise ValueError(f"An image of {name} has NaN or infinite pixels. Remove it.")
                yield Example(image, _to_indices(mask[0], image, name) if mask else None)


def mark_ignored(mask: np.ndarray, class_count: int, ignore_class: int | None) -> np.ndarray:
    """Return `mask` with `IGNORED_LABEL` for −1, `ignore_class`, and 255 unless that is a class."""
    is_ignored = (mask == ignore_class) | ((mask == 255) & (class_count <= 255))
    mask = np.where(is_ignored, IGNORED_LABEL, mask)
    if mask.min() < IGNORED_LABEL or mask.max() >= class_count:
        raise ValueError(
            f"The model has {class_count} classes, but a mask has values from {mask.min()} to "
            f"{mask.max()}. Number the classes from 0, and mark pixels to ignore with 255 or -1."
        )
    return mask


def _to_indices(mask: np.ndarray, image: np.ndarray, name: str) -> np.ndarray:
    if mask.shape[:2] != image.shape[:2] or mask.ndim > 3:
        raise ValueError(
            f"Each mask must have its image's height and width, but {name} has an image of "
            f"{image.shape} with a label of {mask.shape}."
        )
    if mask.ndim == 3 and mask.shape[2] > 1:
        return np.where(mask.any(axis=2), mask.argmax(axis=2), IGNORED_LABEL).astype("int32")
    return np.rint(mask.reshape(mask.shape[:2]).astype("float32")).astype("int32")
