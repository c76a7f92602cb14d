"""The checks that `fit` makes before any weight changes."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.backend import Tensor
from keras_fact.data.inputs import UNKNOWN_CARDINALITY, is_tf_dataset
from keras_fact.data.sampling import infer_preprocessing, take_evenly
from keras_fact.layers.domains import DOMAINS
from keras_fact.models import (
    LossSpec,
    PreprocessingSpec,
    check_same_range,
    check_single_input_output,
)
from keras_fact.objectives import Objective
from keras_fact.training.batches import create_empty_data_error

# The labels of a larger dataset are checked as each batch arrives.
_MAX_PRECHECKED_BYTES = 512 * 2**20
# These stand in for unknown dimensions, in the estimate of a dataset's size.
_ASSUMED_BATCH_SIZE = 32
_ASSUMED_DIMENSION = 256


@dataclasses.dataclass(frozen=True)
class LabelRange:
    """The labels that a loss accepts for a classifier with `output_count` outputs."""

    loss: LossSpec
    output_count: int

    @property
    def max_label(self) -> int:
        return self.output_count - 1 if self.loss.name.startswith("sparse") else 1

    def contains(self, labels: Tensor) -> Tensor:
        """Return which `labels` are valid. A loss that is not a cross-entropy accepts any."""
        labels, ignored = ops.cast(labels, "float32"), self.loss.ignore_class
        if not self.loss.name.endswith("crossentropy"):
            return ops.ones_like(labels, dtype="bool")
        is_valid = (labels >= 0) & (labels <= self.max_label)
        return is_valid if ignored is None else is_valid | ops.equal(labels, ignored)

    def create_error(self, finding: str) -> ValueError:
        return ValueError(
            f"Labels are out of range: this loss and a classifier with {self.output_count} "
            f"output(s) take labels from 0 to {self.max_label}, but {finding}. Number the classes "
            "from 0, give the classifier one output per class, and use a sparse loss for indices."
        )


def validate_labels(x: Any, y: Any, label_range: LabelRange, needs_length: bool) -> int | None:
    """Check the labels that are cheap to read. Return the number of batches, if they were counted.

    A dataset is read completely or not at all. A partial read would leave its shuffles in a state
    that depends on thread timing, and the same seed would not reproduce the run.
    """
    if not is_tf_dataset(x):
        _validate_batches([] if y is None else [y], label_range)
        return None
    cardinality = int(x.cardinality())
    is_small = 0 < cardinality * _estimate_batch_bytes(x.element_spec[0]) <= _MAX_PRECHECKED_BYTES
    if not (is_small or (cardinality == UNKNOWN_CARDINALITY and needs_length)):
        return None
    batch_count = _validate_batches(x.map(lambda *batch: batch[1]).as_numpy_iterator(), label_range)
    if batch_count == 0:
        raise create_empty_data_error()
    return batch_count if needs_length else None


def inspect_images(x: Any, inputs: Any) -> PreprocessingSpec:
    """Return what is known about the `inputs` of the data `x`. Raise if their ranges differ."""
    if hasattr(x, "preprocessing") or is_tf_dataset(x):
        return getattr(x, "preprocessing", PreprocessingSpec())
    domains = inputs if isinstance(inputs, Mapping) else {"source": inputs}
    samples = {f"the {name}": take_evenly(domains[name]) for name in DOMAINS if name in domains}
    check_same_range(samples)
    return infer_preprocessing(None, next(iter(samples.values())))


def check_components(classifier: Any, objectives: list[Any]) -> None:
    """Raise unless a `Trainer` can be created from these arguments."""
    if not isinstance(classifier, keras.Model):
        raise TypeError(f"`classifier` must be a `keras.Model`. Received: {classifier!r}")
    check_single_input_output(classifier)
    if not all(isinstance(objective, Objective) for objective in objectives):
        raise TypeError(
            "`objectives` must be instances, such as `[keras_fact.objectives.FACT()]`. "
            f"Received: objectives={objectives!r}"
        )
    if len(set(names := [objective.name for objective in objectives])) < len(names):
        raise ValueError(
            "Each objective is logged under its name, so pass `name=` to make them unique. "
            f"Received: names={names}"
        )


def check_replicable(**settings: Any) -> None:
    """Raise if any of `settings`, which Keras cannot run on several replicas, is enabled."""
    if enabled := [name for name, value in settings.items() if value]:
        raise ValueError(
            f"Keras cannot run `{enabled[0]}` on several TensorFlow replicas. Omit it, or train on "
            "one device or on the JAX backend."
        )


def _validate_batches(batches: Iterable[Any], label_range: LabelRange) -> int:
    batch_count, distinct = 0, set()
    for batch in batches:
        batch_count += 1
        distinct.update(np.unique(batch).tolist())
    labels = np.array(sorted(distinct), "float32")
    if len(invalid := labels[~ops.convert_to_numpy(label_range.contains(labels))]):
        raise label_range.create_error("the data has " + ", ".join(f"{x:g}" for x in invalid[:5]))
    return batch_count


def _estimate_batch_bytes(input_specs: Any) -> int:
    return sum(
        spec.dtype.size
        * (spec.shape[0] or _ASSUMED_BATCH_SIZE)
        * math.prod(size or _ASSUMED_DIMENSION for size in spec.shape[1:])
        for spec in keras.tree.flatten(input_specs)
    )
