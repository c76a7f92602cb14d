"""What a user may know about the target: a few labeled images, or its class proportions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_fact.data import classes, inputs
from keras_fact.models import check_same_range

# In training, one target row in this many is a support image.
SUPPORT_ROW_INTERVAL = 8
MAX_IMAGE_COUNT = 2048
_RANGE_SAMPLE_SIZE = 32


class LabeledImages(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None


def read_support_set(
    support_set: Any,
    target_images: np.ndarray,
    class_count: int,
    class_names: Sequence[str] | None,
) -> LabeledImages:
    """Return the validated images and class indices of anything that `data.pool` takes."""
    if not inputs.has_labels(support_set):
        raise ValueError("`support_set` needs labels. Pass `(images, labels)`, or omit it.")
    chunks, image_count = [], 0
    for name, domain in inputs.list_domains(support_set, "support set", labeled=True).items():
        for images, labels, *weights in inputs.iterate_chunks(
            domain, name, True, class_names, sparse=True
        ):
            if (image_count := image_count + len(images)) > MAX_IMAGE_COUNT:
                raise ValueError(
                    f"`support_set` is over the limit of {MAX_IMAGE_COUNT:,} images. Pass a finite "
                    "sample of it, and train on the rest as one more source."
                )
            chunks.append((images[:], labels.ravel(), *(weights or [np.ones(len(labels))])))
    images, labels, all_weights = map(np.concatenate, zip(*chunks, strict=True))
    if not np.all((all_weights > 0) & np.isfinite(all_weights)):
        raise ValueError("The weights of `support_set` must be positive numbers. Or omit them.")
    if images.shape[1:] != target_images.shape[1:]:
        raise ValueError(
            f"The images of `support_set` must have the target's shape, {target_images.shape[1:]}. "
            f"Received: shape={images.shape[1:]}"
        )
    if not np.isfinite(images).all():
        raise ValueError("`support_set` holds NaN or infinite pixels. Fix the input pipeline.")
    check_same_range({"the target": target_images[:_RANGE_SAMPLE_SIZE], "`support_set`": images})
    check_support_labels(labels, class_count)
    # A repeated image would be its own evidence in a cross-validation. Its last label counts.
    rows = sorted({image.tobytes(): row for row, image in enumerate(images)}.values())
    return LabeledImages(images[rows], labels[rows].astype(int), all_weights[rows])


def check_support_labels(labels: np.ndarray, class_count: int) -> None:
    if len(unknown := np.setdiff1d(labels, np.arange(class_count))):
        raise ValueError(
            f"The labels of `support_set` must be class indices from 0 to {class_count - 1}. "
            f"Correct or remove the others. Received: {unknown[:5].tolist()}"
        )


def read_class_prior(
    class_prior: Any, class_count: int, class_names: Sequence[str] | None
) -> np.ndarray:
    """Return proportions that sum to 1, from a sequence or from a dict by class name or index."""
    values = class_prior
    if isinstance(class_prior, Mapping):
        indices = list(map(str, range(class_count)))
        is_by_index = not (class_names and any(isinstance(key, str) for key in class_prior))
        names = indices if is_by_index else class_names
        class_map = classes.create_class_map({"`class_prior`": list(map(str, class_prior))}, names)
        by_index = {class_map[1][str(key)]: value for key, value in class_prior.items()}
        values = [by_index.get(index, 0) for index in range(class_count)]
    prior = np.asarray(values)
    is_numeric = prior.dtype.kind in "iuf" and prior.shape == (class_count,)
    if not (is_numeric and np.isfinite(prior).all() and prior.min() >= 0 < prior.max()):
        raise ValueError(
            f"`class_prior` must give a proportion or count of at least 0 for each of the model's "
            f"{class_count} classes, and not all 0. Received: class_prior={class_prior!r}"
        )
    return prior / prior.sum(dtype="float64")
