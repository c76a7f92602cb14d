"""The structure of a training batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_fact.data.inputs import is_tf_dataset
from keras_fact.layers.domains import DOMAINS
from keras_fact.objectives import Objective

_TARGET_LABEL_KEYS = "target_labels", "target_weights"
_EXTENDED_KEYS = {*DOMAINS, *_TARGET_LABEL_KEYS}, {*DOMAINS, "site"}


def split_domains(inputs: Any) -> tuple[Any, Any]:
    """Return the source and the target of a batch's inputs or of their specs. One may be `None`."""
    if isinstance(inputs, Mapping):
        if inputs and (set(inputs) <= set(DOMAINS) or set(inputs) in _EXTENDED_KEYS):
            return inputs.get("source"), inputs.get("target")
    elif not (isinstance(inputs, list | tuple) and any(hasattr(x, "shape") for x in inputs)):
        return inputs, None
    received = f"keys {list(inputs)}" if isinstance(inputs, Mapping) else f"{len(inputs)} inputs"
    raise ValueError(
        'Batches must be `(images, labels)` or `({"source": images, "target": images}, labels)`, '
        f"as `keras_fact.data.pool` and `pair` create them. Received: {received}"
    )


def get_target_labels(inputs: Any) -> tuple[Any, ...]:
    """Return the labels of a batch's target rows and their sample weights, or `()` for none."""
    has_labels = isinstance(inputs, Mapping) and _TARGET_LABEL_KEYS[0] in inputs
    return tuple(inputs[key] for key in _TARGET_LABEL_KEYS) if has_labels else ()


def get_site_indices(inputs: Any) -> Any:
    """Return the site of each target row, or `None` for a target without sites."""
    return inputs.get("site") if isinstance(inputs, Mapping) else None


def get_labeled_images(inputs: Any) -> Any:
    """Return the images to which a batch's labels belong: the source, or else the target."""
    return next(images for images in split_domains(inputs) if images is not None)


def check_domains(inputs: Any, objectives: Sequence[Objective]) -> None:
    """Raise unless `inputs` have the domains that `objectives` need, in one shape."""
    source, target = split_domains(inputs)
    for objective in objectives:
        if (source is None and objective.needs_source) or (
            target is None and objective.needs_target
        ):
            raise ValueError(
                f"{type(objective).__name__} needs "
                f"{'labeled source' if source is None else 'unlabeled target'} images, but the "
                "batches have none. Fit on `keras_fact.data.pair(sources, target, batch_size)`. "
                "Only `FACT` works without a target."
            )
    shapes = [tuple(x.shape[1:]) for x in (source, target) if x is not None]
    sizes_match = all(len(set(sizes) - {None}) < 2 for sizes in zip(*shapes, strict=False))
    if len(shapes[0]) != len(shapes[-1]) or not sizes_match:
        raise ValueError(
            f"Source and target images must have one shape, but have {shapes[0]} and {shapes[1]}. "
            "Resize them to one size and number of channels."
        )


def describe_batch(x: Any, y: Any, sample_weight: Any) -> tuple[Any, ...] | None:
    """Return `(x, y, sample_weight)` with shapes and dtypes, or `None` for an iterator."""
    if is_tf_dataset(x):
        batch = x.element_spec if int(x.cardinality()) else None
    elif isinstance(x, keras.utils.PyDataset):
        batch = None if x.num_batches == 0 else x[0]
    elif all(hasattr(part, "shape") for part in keras.tree.flatten(x)):
        others = (part if part is None else np.asarray(part) for part in (y, sample_weight))
        batch = None if any(part.shape[0] == 0 for part in keras.tree.flatten(x)) else (x, *others)
    else:
        return None
    if batch is None:
        raise create_empty_data_error()
    batch = keras.utils.unpack_x_y_sample_weight(batch)
    if batch[1] is None:
        raise ValueError(
            "The batches have no labels. Fit on `(images, labels)`, or on the result of "
            "`keras_fact.data.pool` or `pair`."
        )
    return batch


def create_empty_data_error() -> ValueError:
    return ValueError(
        "The training data is empty. Check its source and filters, and that `drop_remainder=True` "
        "does not drop its only batch."
    )


def to_symbolic(rows: Any) -> keras.KerasTensor | None:
    """Return a symbolic batch of any size, with the row shape and the dtype of `rows`."""
    if rows is None:
        return None
    return keras.KerasTensor((None, *rows.shape[1:]), keras.backend.standardize_dtype(rows.dtype))
