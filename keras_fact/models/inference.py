"""Calls of a classifier, and the one loop that runs it over many images."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.backend import Shape, Tensor, distribution, to_numpy
from keras_fact.models import backbones, features, graph

BATCH_SIZE = 64
# `Model.predict` has a start-up cost, so it gets several batches at a time.
_PREDICT_CHUNK_SIZE = 512
_EAGER_ELEMENT_COUNT = 2**16


def call_classifier(model: keras.Model, images: Tensor, training: bool = False) -> Tensor:
    """Call `model` on the images that its `predict` takes."""
    return model(preprocess_images(model, images), training=training)


def preprocess_images(model: keras.Model, images: Tensor) -> Tensor:
    """Map the inputs of `model.predict` to the inputs of `model.__call__`."""
    if (converter := backbones.get_image_converter(model)) is not None:
        return converter(images)
    takes_uint8 = graph.is_built_graph(model) and model.inputs[0].dtype == "uint8"
    if takes_uint8 and keras.backend.is_float_dtype(images.dtype):
        # The model's own cast would wrap an augmented pixel of -1 around to 255.
        return ops.clip(ops.round(images), 0, 255)
    return images


def map_batches(
    function: Callable[[np.ndarray], Any],
    images: Any,
    max_size: int = BATCH_SIZE,
    dtype: str = "float32",
) -> Any:
    """Apply `function` to batches of `images`, and concatenate its results as arrays of `dtype`.

    The batch sizes differ by at most one, because oneDNN is very slow on a single image.
    """
    size, larger_count = divmod(len(images), count := math.ceil(len(images) / max_size))
    bounds = itertools.accumulate((size + (i < larger_count) for i in range(count)), initial=0)
    results = [
        keras.tree.map_structure(lambda x: to_numpy(x, dtype), function(images[start:end]))
        for start, end in itertools.pairwise(bounds)
    ]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *results)


def choose_batch_size(images: np.ndarray) -> int:
    """Return a batch size that grows for small images, whose cost is the number of calls."""
    return max(_EAGER_ELEMENT_COUNT // images[0].size, BATCH_SIZE)


def predict_outputs(model: keras.Model, images: Any, batch_size: int | None = None) -> Any:
    """Return `model.predict(images)` for an array or a `DiskArray`."""

    def predict(chunk: np.ndarray) -> Any:
        if distribution.is_multi_worker(model):
            # `predict` would return this worker's part of the rows.
            return map_batches(lambda batch: call_classifier(model, batch), chunk)
        sizes = (size for size in range(choose_batch_size(chunk), 1, -1) if len(chunk) % size != 1)
        return model.predict(chunk, batch_size or next(sizes, 1), verbose=0)

    return map_batches(predict, images, _PREDICT_CHUNK_SIZE)


def predict_with_features(
    model: keras.Model,
    images: Any,
    get_scope: Callable[[int], contextlib.AbstractContextManager[Any]],
    *,
    training: bool = False,
    max_size: int = BATCH_SIZE,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs and the `(rows, width)` features. Each batch runs in `get_scope(size)`."""
    exposed = features.expose_features(model)

    def predict(batch: np.ndarray) -> tuple[Tensor, Tensor]:
        with get_scope(len(batch)):
            outputs, x = exposed(preprocess_images(model, batch), training=training)
        return outputs, features.pool_features(x)

    return map_batches(predict, images, max_size)


def expose_image_features(model: keras.Model, image_shape: Shape) -> keras.Model | None:
    """Return `expose_features(model)`, or `None` unless it has one row of features per image."""
    if features.find_head(model) is None:
        return None
    exposed, batch_size = features.expose_features(model), 3
    images = preprocess_images(model, keras.KerasTensor((batch_size, *image_shape[1:])))
    shape = exposed(images)[1].shape
    return exposed if shape[0] == batch_size and shape[-1] is not None else None


@contextlib.contextmanager
def suppress_losses(model: keras.Model) -> Iterator[None]:
    """Discard the losses that `model` adds, such as activity penalties, but keep its updates."""
    variables = model.variables
    scope = keras.StatelessScope([(variable, variable) for variable in variables])
    before = list(map(scope.get_current_value, variables))
    with scope:
        yield
    for variable, old in zip(variables, before, strict=True):
        if (new := scope.get_current_value(variable)) is not old:
            variable.assign(new)
