"""Shuffled training batches from domains of any size and order, in NumPy."""

import itertools
import math
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_fact import validation
from keras_fact.data import inputs, sampling
from keras_fact.data.disk_array import DiskArray
from keras_fact.data.inputs import Columns
from keras_fact.data.support_set import SUPPORT_ROW_INTERVAL, check_support_labels
from keras_fact.layers.domains import DOMAINS
from keras_fact.models import check_same_range

_SHAPE_FIXES = (
    "Resize them to one size and number of channels or, for masks, use `crop_randomly`.",
    "Make all sparse or all one-hot.",
)


class BatchSampler:
    """Draws full batches of pooled sources, and of a target, uniformly without replacement.

    An epoch covers the larger side once. A side that runs out of rows is reshuffled. With
    `sparse`, one-hot labels become class indices. The other arguments are those of `pair`.

    Attributes:
        steps: The number of batches in an epoch.
        empty_batch: A batch of no rows, with the structure, shapes and dtypes of every batch.
        class_names: The name of each label, if the sources or the caller provide them.
        site_names: The keys of a target that is a dict. Its batches take turns.
        preprocessing: What is known about how the images were produced.
    """

    def __init__(
        self,
        sources: Any,
        target: Any,
        batch_size: int,
        seed: int | None,
        class_names: Any = None,
        *,
        sparse: bool = False,
        support_set: Any = None,
    ) -> None:
        self.batch_size = validation.check_positive_integer("batch_size", batch_size)
        self.class_names = validation.check_class_names(class_names) or inputs.get_class_names(
            sources
        )
        self.site_names = (
            _check_site_names(target, support_set) if isinstance(target, Mapping) else []
        )
        self._pools = [_Pool(sources, "source", True, self.class_names, sparse)]
        if self.site_names:
            self._pools += [_Pool(x, f"target {name!r}", False) for name, x in target.items()]
        elif target is not None:
            self._pools.append(_Pool(target, "target", False))
        if support_set is not None:
            self._pools.append(_Pool(support_set, "support set", True, self.class_names, sparse))
            _check_support_labels(self._pools[0], self._pools[2], self.class_names)
        domains = [domain for pool in self._pools for domain in pool.domains]
        _check_same_shape(domains, column=0)
        check_same_range(samples := {x.name: sampling.take_evenly(x.columns[0]) for x in domains})
        self.preprocessing = sampling.infer_preprocessing(
            [x.data for x in domains], samples[domains[0].name]
        )
        source_steps, *other_steps = (math.ceil(pool.size / batch_size) for pool in self._pools)
        self.steps = max([source_steps, *(x * max(len(self.site_names), 1) for x in other_steps)])
        self.empty_batch = self._create_batch(0, lambda index, _: self._pools[index].empty_columns)
        if seed is None:
            # Each worker takes its own part of every batch, so all must shuffle alike.
            seed = 0 if "TF_CONFIG" in os.environ else random.getrandbits(32)
        self._seed, self._epochs = seed, itertools.count()

    def get_source_columns(self) -> dict[str, Columns]:
        """Return the images, labels and any weights of each source, by a name for messages."""
        return {domain.name: domain.columns for domain in self._pools[0].domains}

    def start_epoch(self) -> Callable[[int], Any]:
        """Return a function from each step of a new epoch to its batch."""
        rng = np.random.default_rng([self._seed, epoch := next(self._epochs)])
        # Separate generators keep the source's order independent of the target.
        generators = rng.spawn(len(self._pools)) if len(self._pools) > 1 else [rng]
        row_count, size = self.steps * self.batch_size, self.batch_size
        orders = [
            np.concatenate([rng.permutation(pool.size) for _ in range(0, row_count, pool.size)])
            for pool, rng in zip(self._pools, generators, strict=True)
        ]

        def gather_rows(index: int, step: int) -> Columns:
            pool, rows = self._pools[index], orders[index][step * size :][:size]
            return pool.gather_rows(rows, (epoch, step * size // pool.size))

        return lambda step: self._create_batch(step, gather_rows)

    def iterate_epoch(self) -> Iterator[Any]:
        return map(self.start_epoch(), range(self.steps))

    def iterate_forever(self) -> Iterator[Any]:
        while True:
            yield from self.iterate_epoch()

    def _create_batch(self, step: int, gather_rows: Callable[[int, int], Columns]) -> Columns:
        """`gather_rows` takes a pool's index, and the count of its earlier batches."""
        if not self.site_names:
            return _pack_batch(*(gather_rows(index, step) for index in range(len(self._pools))))
        site_step, site = divmod(step, len(self.site_names))
        x, *others = _pack_batch(gather_rows(0, step), gather_rows(1 + site, site_step))
        dtype = np.result_type(*(pool.empty_columns[0] for pool in self._pools[1:]))
        site_indices = np.full(len(x["target"]), site, "int32")
        return x | {"target": x["target"].astype(dtype), "site": site_indices}, *others


class _Domain:
    """One domain's rows with random access: arrays as they are, or a stream copied to disk.

    No shuffle buffer of bounded size can shuffle a stream that is sorted by class. A file can. It
    is rewritten for each pass, so that random transforms in the stream are redrawn.
    """

    def __init__(
        self, data: Any, name: str, labeled: bool, class_names: list[str] | None, sparse: bool
    ) -> None:
        self.data, self.name, self._pass_key = data, name, (0, 0)
        self._iterate_chunks = lambda: inputs.iterate_chunks(
            data, name, labeled, class_names, sparse
        )
        self.columns = (
            self._copy_stream() if inputs.is_stream(data) else next(self._iterate_chunks())
        )
        self.size = len(self.columns[0])

    def get_columns(self, pass_key: tuple[int, int]) -> Columns:
        if inputs.is_stream(self.data) and pass_key != self._pass_key:
            self.columns, self._pass_key = self._copy_stream(), pass_key
        return self.columns

    def _copy_stream(self) -> Columns:
        inputs.check_finite(self.data, self.name)
        array, other_columns = None, []
        for images, *others in self._iterate_chunks():
            if array is None:
                array = DiskArray(self.name, images.shape[1:], images.dtype)
                # Each element has at least one image, so a huge stream is refused at once.
                array.check_free_space(inputs.get_cardinality(self.data))
            if images.shape[1:] != array.shape[1:]:
                raise inputs.create_shape_error(self.name)
            array.extend(images)
            other_columns.append(others)
        return array, *map(np.concatenate, zip(*other_columns, strict=True))


class _Pool:
    """The domains of one `role`, with rows numbered through all of them."""

    def __init__(
        self,
        data: Any,
        role: str,
        labeled: bool,
        class_names: list[str] | None = None,
        sparse: bool = False,
    ) -> None:
        named = inputs.list_domains(data, role, labeled)
        self.domains = [_Domain(x, name, labeled, class_names, sparse) for name, x in named.items()]
        self.size = sum(domain.size for domain in self.domains)
        if labeled:
            _check_same_shape(self.domains, column=1)
        columns = itertools.zip_longest(*(domain.columns for domain in self.domains))
        self.empty_columns = tuple(map(_create_empty_column, columns))

    def gather_rows(self, rows: np.ndarray, pass_key: tuple[int, int]) -> Columns:
        # A source without weights gets ones.
        batch = tuple(
            (np.ones if index == 2 else np.empty)((len(rows), *empty.shape[1:]), empty.dtype)
            for index, empty in enumerate(self.empty_columns)
        )
        for domain in self.domains:
            (indices,) = np.nonzero((rows >= 0) & (rows < domain.size))
            for column, values in zip(batch, domain.get_columns(pass_key), strict=False):
                # A randomly filtered stream can have fewer rows than in its first pass.
                column[indices] = values[rows[indices] % len(values)]
            rows = rows - domain.size
        return batch


def _pack_batch(source: Columns, target: Columns = (), support: Columns = ()) -> Columns:
    if not target:
        return source
    x = {"source": source[0], "target": target[0]}
    if support:
        # Support images replace target rows, so that they are normalized together with the others.
        is_support = np.arange(len(target[0])) % SUPPORT_ROW_INTERVAL == 0
        x["target"] = target[0].astype(np.result_type(target[0], support[0]))
        x["target"][is_support] = support[0][is_support]
        x["target_labels"] = support[1]
        x["target_weights"] = is_support * (support[2] if support[2:] else np.float32(1))
    return x, *source[1:]


def _check_site_names(target: Mapping[Any, Any], support_set: Any) -> list[str]:
    if not target or not all(isinstance(x, str) and x not in DOMAINS for x in target):
        raise ValueError(
            'The keys of `target` must be site names: strings other than "source" and "target". '
            f"Received: {list(target)}"
        )
    if support_set is not None:
        raise ValueError("A `support_set` belongs to one site. Train that site on its own.")
    return list(target)


def _check_support_labels(source: _Pool, support: _Pool, class_names: list[str] | None) -> None:
    _check_same_shape([*source.domains, *support.domains], column=1)
    # Masks may have an ignored label, which only the loss knows.
    if source.empty_columns[1].dtype.kind != "f" and source.empty_columns[1].ndim < 3:
        largest = max(int(domain.columns[1].max()) for domain in source.domains)
        for domain in support.domains:
            check_support_labels(domain.columns[1], len(class_names or ()) or max(largest + 1, 2))


def _create_empty_column(columns: Sequence[Any]) -> np.ndarray:
    """Return no rows, in the shape of `columns` and a dtype for Keras that holds them all."""
    present = [column for column in columns if column is not None]
    dtype = np.result_type(*(column.dtype for column in present)).name
    return np.empty(
        (0, *present[0].shape[1:]), {"float64": "float32", "bool": "uint8"}.get(dtype, dtype)
    )


def _check_same_shape(domains: Sequence[_Domain], column: int) -> None:
    """Raise unless all domains' images (column 0) or labels (column 1) have one shape."""
    shapes = [domain.columns[column].shape[1:] for domain in domains]
    for domain, shape in zip(domains, shapes, strict=True):
        if shape != shapes[0]:
            raise ValueError(
                f"All domains' {inputs.COLUMN_NAMES[column]} must have one shape, but "
                f"{domains[0].name} has {shapes[0]} and {domain.name} has {shape}. "
                f"{_SHAPE_FIXES[column]}"
            )
