"""`tf.data` views of NumPy data. TensorFlow is imported on first use."""

import atexit
import gc
import importlib.util
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_fact.backend.tensors import IS_TENSORFLOW, Tensor

IS_AVAILABLE = importlib.util.find_spec("tensorflow") is not None
# A call into Python costs TensorFlow as much as copying this, so smaller elements are grouped.
_CHUNK_BYTES = 2**21


def from_columns(columns: Sequence[Any]) -> Any:
    """Return a dataset of the rows of `columns`: tuples, or images if there is only one column."""
    import tensorflow as tf

    row_count = len(columns[0])
    step = max(_CHUNK_BYTES // math.prod(columns[0].shape[1:]), 1)

    def read_chunk(start: Tensor) -> Any:
        dtypes = [tf.as_dtype(column.dtype) for column in columns]
        parts = tf.numpy_function(lambda i: [x[i : i + step] for x in columns], [start], dtypes)
        parts = [
            tf.ensure_shape(x, (None, *c.shape[1:])) for x, c in zip(parts, columns, strict=True)
        ]
        return tuple(parts) if len(parts) > 1 else parts[0]

    dataset = tf.data.Dataset.range(0, row_count, step).map(read_chunk).prefetch(2).unbatch()
    return _retain_callbacks(dataset, row_count)


def from_batches(
    iterate_epoch: Callable[[], Iterator[Any]], empty_batch: Any, batch_size: int, steps: int
) -> Any:
    """Return a dataset that calls `iterate_epoch` on each pass, for `steps` like `empty_batch`."""
    import tensorflow as tf

    # `fit` leaves its iterator to the garbage collector. If that runs during Python's shutdown, it
    # can hang on a thread that is no longer allowed to run the generator.
    atexit.unregister(gc.collect)
    atexit.register(gc.collect)
    row_bytes = sum(math.prod(x.shape[1:]) * x.itemsize for x in keras.tree.flatten(empty_batch))
    group_size = min(_CHUNK_BYTES // (batch_size * row_bytes), steps)

    def iterate_groups() -> Iterator[Any]:
        groups = itertools.batched(iterate_epoch(), group_size)
        return (keras.tree.map_structure(lambda *parts: np.stack(parts), *x) for x in groups)

    def from_generator(generator: Callable[[], Iterator[Any]], *sizes: int | None) -> Any:
        signature = keras.tree.map_structure(
            lambda column: tf.TensorSpec((*sizes, *column.shape[1:]), column.dtype), empty_batch
        )
        return tf.data.Dataset.from_generator(generator, output_signature=signature)

    dataset = (
        from_generator(iterate_groups, None, batch_size).prefetch(1).unbatch()
        if group_size > 2
        else from_generator(iterate_epoch, batch_size)
    )
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # Deleting an iterator can wait up to a minute for the autotuner's sleeping thread.
    options.autotune.enabled = False
    return _retain_callbacks(dataset.prefetch(2).with_options(options), steps)


def _retain_callbacks(dataset: Any, cardinality: int) -> Any:
    """Return `dataset` with a `cardinality`, and Python callbacks that outlive its iterators.

    TensorFlow finds callbacks through weak references, which the garbage collector clears before
    it destroys an iterator in the same cycle. That iterator's threads and finalizer still call
    them. The reference from `weakref.finalize` defers them to the next collection.
    """
    import tensorflow as tf

    result = dataset.apply(tf.data.experimental.assert_cardinality(cardinality))
    weakref.finalize(result, lambda _: None, dataset).atexit = False
    return result


def is_tracing_input_pipeline() -> bool:
    """Return whether a function is being traced for `tf.data`, which names its graphs."""
    if not IS_TENSORFLOW:
        return False
    import tensorflow as tf

    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    return getattr(graph, "name", "").startswith("Dataset_")


def draw_thread_safe_uniform(shape: Sequence[Tensor], seed: int | None) -> Tensor:
    """Draw values in `[0, 1)` that differ between threads. Each iterator restarts the sequence."""
    import tensorflow as tf

    return tf.random.uniform(shape, seed=seed)
