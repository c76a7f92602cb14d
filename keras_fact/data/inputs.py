"""Validated NumPy rows from arrays, `PyDataset`s and `tf.data.Dataset`s, batched or not."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_fact.data.classes import create_class_map
from keras_fact.data.disk_array import DiskArray
from keras_fact.data.image_dataset import find_image_dataset

# Images, as an array or a `DiskArray`, then labels and weights where there are any.
Columns = tuple[Any, ...]

COLUMN_NAMES = ("images", "labels", "weights")
INFINITE_CARDINALITY, UNKNOWN_CARDINALITY = -1, -2
_CHUNK_ROW_COUNT = 64


def is_tf_dataset(data: Any) -> bool:
    """Recognize a `tf.data.Dataset` without importing TensorFlow."""
    return hasattr(data, "element_spec") and callable(getattr(data, "cardinality", None))


def is_stream(data: Any) -> bool:
    """Return whether `data` can only be read in order, unlike arrays and the readers' datasets."""
    is_dataset = is_tf_dataset(data) or isinstance(data, keras.utils.PyDataset)
    return is_dataset and find_image_dataset(data) is None


def get_cardinality(stream: Any) -> int:
    """Return the number of elements in `stream`, or one of the two negative constants."""
    if is_tf_dataset(stream):
        return int(stream.cardinality())
    return INFINITE_CARDINALITY if stream.num_batches is None else stream.num_batches


def list_domains(data: Any, role: str, labeled: bool = False) -> dict[str, Any]:
    """Return one domain or each of a list, under a name for error messages."""
    is_list = isinstance(data, list | tuple) and all(
        isinstance(item, list | tuple) or is_stream(item) or find_image_dataset(item) is not None
        for item in data
    )
    # A list of arrays is several unlabeled domains, or one domain's images and labels.
    if not (is_list or (isinstance(data, list) and not labeled)):
        return {f"the {role}": data}
    if not data:
        raise ValueError(f"The list of {role}s is empty. Pass at least one {role}.")
    return {f"{role} {index}": item for index, item in enumerate(data)}


def has_labels(data: Any) -> bool:
    """Return whether one domain, or every domain of a list, has labels."""

    def get_element(domain: Any) -> Any:
        if not is_stream(domain):
            return _get_columns(domain)
        return domain.element_spec if is_tf_dataset(domain) else domain[0]

    elements = map(get_element, list_domains(data, "target").values())
    return all(isinstance(element, tuple | list) and len(element) > 1 for element in elements)


def get_class_names(data: Any) -> list[str] | None:
    """Return the longest `class_names` attribute among the labeled domains of `data`."""
    domains = list_domains(data, "source", labeled=True).values()
    return max((list(getattr(x, "class_names", None) or ()) for x in domains), key=len) or None


def iterate_chunks(
    data: Any,
    name: str,
    labeled: bool,
    class_names: Sequence[str] | None = None,
    sparse: bool = False,
) -> Iterator[Columns]:
    """Yield the rows of the domain `name`: a stream in chunks, and anything else at once.

    If `data` has `class_names` of its own, its labels are mapped to indices into `class_names`.
    With `sparse`, one-hot labels become class indices.
    """
    own_names, indices = list(getattr(data, "class_names", None) or ()), None
    if labeled and class_names and own_names and own_names != list(class_names[: len(own_names)]):
        class_map = create_class_map({name: own_names}, class_names)[1]
        indices = np.array([class_map[own_name] for own_name in own_names], "int32")
    is_empty = True
    for element in _iterate_elements(data, name, labeled):
        images, *others = _check_columns(_select_columns(element, name, labeled), name)
        is_one_hot = labeled and others[0].ndim == 2 and others[0].shape[1] > 1
        if indices is not None:
            one_hot = np.eye(len(class_names or ()), dtype="float32")[indices]
            others[0] = others[0] @ one_hot if is_one_hot else indices[others[0].astype(int)]
        if sparse and is_one_hot:
            others[0] = others[0].argmax(axis=1).astype("int32")
        is_empty = False
        yield images, *others
    if is_empty:
        raise _create_empty_error(name)


def check_finite(data: Any, name: str) -> None:
    if is_stream(data) and get_cardinality(data) == INFINITE_CARDINALITY:
        raise ValueError(
            f"Each domain must be finite, but {name} is infinite. Remove its `.repeat()`: smaller "
            "domains are repeated as needed."
        )


def create_shape_error(name: str) -> ValueError:
    return ValueError(f"The images of {name} differ in shape. Resize them to one shape.")


def _get_columns(data: Any) -> Any:
    """Return the columns of a reader's dataset, and arrays as they are."""
    return data if (dataset := find_image_dataset(data)) is None else dataset.columns


def _iterate_elements(data: Any, name: str, labeled: bool) -> Iterator[Any]:
    if not is_stream(data):
        yield _get_columns(data)
    elif is_tf_dataset(data):
        yield from _iterate_tf_batches(data, name, labeled)
    else:
        count = data.num_batches
        data.on_epoch_begin()
        yield from (data[i] for i in (itertools.count() if count is None else range(count)))
        data.on_epoch_end()


def _iterate_tf_batches(dataset: Any, name: str, labeled: bool) -> Iterator[Any]:
    import tensorflow as tf

    column_count = len(_select_columns(dataset.element_spec, name, labeled))
    dataset = dataset.map(lambda *columns: columns[:column_count])
    if not _is_batched(dataset):
        dataset = dataset.batch(_CHUNK_ROW_COUNT)
    # This runs in another pipeline's thread, which must not wait for the shared thread pool.
    options = tf.data.Options()
    options.threading.private_threadpool_size = os.cpu_count()
    try:
        yield from dataset.with_options(options).as_numpy_iterator()
    except tf.errors.InvalidArgumentError as error:
        if re.search("Cannot (batch tensors|add tensor to the batch)", error.message):
            raise create_shape_error(name) from error
        raise


def _is_batched(dataset: Any) -> bool:
    shapes = [spec.shape for spec in dataset.element_spec]
    if shapes[0].rank is None:
        shapes = [part.shape for element in dataset.take(1) for part in element] or [()]
    if any(shape == () for shape in shapes):
        return False
    # For images without a channel axis, and for vectors, an unknown first dimension shows it.
    image_shape = list(shapes[0])
    return len(image_shape) > 3 or (image_shape[0] is None and None not in image_shape[1:])


def _create_empty_error(name: str) -> ValueError:
    return ValueError(f"There are no images: {name} is empty. Check how it is loaded.")


def _select_columns(element: Any, name: str, labeled: bool) -> tuple[Any, ...]:
    parts = tuple(element) if isinstance(element, tuple | list) else (element,)
    if any(isinstance(x, dict | tuple | str | os.PathLike | Iterator) for x in parts[:1]):
        raise ValueError(
            f"Expected arrays, a `PyDataset` or a `tf.data.Dataset` of `(images, labels)`, but "
            f"{name} holds a {type(parts[0]).__name__}. Read files with `keras_fact.data`, and "
            "load TFDS data with `as_supervised=True`."
        )
    if not labeled:
        return parts[:1]
    if len(parts) not in (2, 3):
        raise ValueError(
            f"Sources need labels, but {name} has {len(parts)} part(s). Pass `(images, labels)` "
            "or `(images, labels, weights)`, or a dataset of such tuples."
        )
    return parts


def _check_columns(parts: Sequence[Any], name: str) -> Columns:
    columns: Columns = tuple(x if isinstance(x, DiskArray) else np.asarray(x) for x in parts)
    if not columns or 0 in columns[0].shape:
        raise _create_empty_error(name)
    for column_name, column in zip(COLUMN_NAMES, columns, strict=False):
        if column.dtype.kind not in "biuf":
            raise ValueError(
                f"The {column_name} of {name} must be numbers, but have dtype {column.dtype}. "
                "Decode images to one size, and map class names to indices from 0."
            )
        if column.shape[:1] != columns[0].shape[:1]:
            raise ValueError(
                f"Each image needs one row of {column_name}, but {name} has images of shape "
                f"{columns[0].shape} and {column_name} of shape {column.shape}."
            )
    if len(columns) == 3:
        return *columns[:2], columns[2].astype("float32").reshape(len(columns[0]))
    return columns
