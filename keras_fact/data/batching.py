"""`pool` and `pair`: views of a `BatchSampler` for `fit`."""

from typing import Any

import keras

from keras_fact.backend import tf_data
from keras_fact.data.sampler import BatchSampler


def pool(sources: Any, batch_size: int, *, seed: int | None = None, class_names: Any = None) -> Any:
    """Shuffle labeled sources together, into batches of `(x, y)` or `(x, y, weights)`.

    An epoch has every image once, in a new order, so a larger source has more weight. The last
    batch is completed from the next shuffle.

    Args:
        sources: One source or a list. Each is a tuple of arrays, `(x, y)` or `(x, y, weights)`, or
            a finite `tf.data.Dataset` or `PyDataset` of such tuples, batched or not.
        batch_size: Labeled rows per step, over all sources.
        seed: Fixes the order. By default it follows `keras.utils.set_random_seed`.
        class_names: The classes in label order. Sources that have their own `class_names` are
            relabeled to match. By default, those of the source with the most classes.

    Returns:
        A `tf.data.Dataset` or, without TensorFlow, a `PyDataset`. It has `class_names`, and `x` has
        the shape `(batch_size, ...)`.

    Example:

    >>> photos = np.zeros((70, 8, 8, 3), "uint8"), np.zeros(70, "int32")
    >>> paintings = np.ones((20, 8, 8, 3), "uint8"), np.ones(20, "int32")
    >>> len(pool([photos, paintings], batch_size=32))
    3
    """
    return create_dataset(BatchSampler(sources, None, batch_size, seed, class_names))


def pair(
    sources: Any,
    target: Any,
    batch_size: int,
    *,
    support_set: Any = None,
    seed: int | None = None,
    class_names: Any = None,
) -> Any:
    """Like `pool`, with as many unlabeled target images in each batch.

    An epoch has every image of the larger side once. The smaller side is reshuffled as needed.

    Args:
        sources: As for `pool`, like `batch_size`, `seed` and `class_names`.
        target: An array or a finite dataset of images, or a list of them. Labels are ignored.
            A dict of those names several sites. Batches then alternate between them, and a
            `Trainer` keeps statistics for each.
        support_set: A few labeled target images, in the form of a source. They replace every eighth
            target row, and a `Trainer` learns their labels with the target's statistics.

    Returns:
        The same as `pool`, with the elements `({"source": xs, "target": xt}, ys[, weights])`.
        With a `support_set`, the dict also has `"target_labels"` and `"target_weights"`; with
        sites, it has their index as `"site"`.

    Example:

    >>> photos = np.zeros((20, 8, 8, 3), "uint8"), np.zeros(20, "int32")
    >>> len(pair(photos, np.ones((100, 8, 8, 3), "uint8"), batch_size=32))
    4
    """
    # An empty list is reported as such, where `None` would mean no target.
    target = [] if target is None else target
    sampler = BatchSampler(sources, target, batch_size, seed, class_names, support_set=support_set)
    return create_dataset(sampler)


def create_dataset(sampler: BatchSampler) -> Any:
    """Return a dataset that has a new epoch of `sampler` on each pass."""
    dataset = (
        tf_data.from_batches(
            sampler.iterate_epoch, sampler.empty_batch, sampler.batch_size, sampler.steps
        )
        if tf_data.IS_AVAILABLE
        else BatchDataset(sampler)
    )
    dataset.class_names, dataset.preprocessing = sampler.class_names, sampler.preprocessing
    dataset.site_names = sampler.site_names
    return dataset


class BatchDataset(keras.utils.PyDataset):
    """The batches of a `BatchSampler`, reshuffled after each epoch."""

    def __init__(self, sampler: BatchSampler) -> None:
        super().__init__()
        self._sampler, self._get_batch = sampler, sampler.start_epoch()

    def __len__(self) -> int:
        return self._sampler.steps

    def __getitem__(self, index: int) -> Any:
        return self._get_batch(range(len(self))[index])

    def on_epoch_end(self) -> None:
        self._get_batch = self._sampler.start_epoch()
