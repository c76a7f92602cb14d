"""Smoothing of predictions over similar target images.

A classifier that misclassifies an image is often right about most of its nearest neighbors.
"""

import math

from keras import ops

from keras_fact.backend import Tensor, distribution, get_row_count
from keras_fact.models import OutputSpec
from keras_fact.objectives.estimates import MovingEstimates

_NEIGHBOR_COUNT, _NEIGHBOR_WEIGHT = 5, 0.5
# Among fewer images than the minimum, the nearest need not be similar.
_MIN_IMAGE_COUNT, _CAPACITY = 256, 2048
_MAX_FEATURE_WIDTH = 512


class NeighborMemory(MovingEstimates):
    """A ring buffer of the latest target images' features and outputs, equal on all replicas.

    Attributes:
        directions: Each image's features, minus `center`, at unit length.
        outputs: The classifier's outputs for it.
        center: The moving mean of the features.
        size: The number of rows in use.
        next_index: The row that is overwritten next.
    """

    def __init__(self, output_count: int, feature_width: int) -> None:
        super().__init__()
        width = min(feature_width, _MAX_FEATURE_WIDTH)
        self.directions = self.add_estimate("directions", (_CAPACITY, width))
        self.outputs = self.add_estimate("outputs", (_CAPACITY, output_count))
        self.center = self.add_estimate("center", (width,))
        self.size = self.add_estimate("size", ())
        self.next_index = self.add_estimate("next_index", ())
        self.built = True

    def smooth_predictions(self, spec: OutputSpec, outputs: Tensor, features: Tensor) -> Tensor:
        """Return log-probabilities averaged with each row's neighbors', and store the rows.

        Args:
            spec: What `outputs` mean.
            outputs: The classifier's outputs for the target. No gradient flows to them.
            features: `(rows, width)`, in which neighbors are nearest by cosine similarity.
        """
        outputs, features = (ops.cast(ops.stop_gradient(x), "float32") for x in (outputs, features))
        outputs = ops.reshape(outputs, (-1, self.outputs.shape[1]))
        directions = self._normalize_features(_reduce_width(features, self.center.shape[0]))
        similarities = ops.matmul(directions, ops.transpose(self.directions))
        indices = ops.reshape(ops.top_k(similarities, _NEIGHBOR_COUNT)[1], (-1,))
        own = ops.exp(spec.to_log_probabilities(outputs))
        neighbors = ops.exp(spec.to_log_probabilities(ops.take(self.outputs, indices, axis=0)))
        neighbors = ops.mean(ops.reshape(neighbors, (-1, _NEIGHBOR_COUNT, *own.shape[1:])), axis=1)
        weight = _NEIGHBOR_WEIGHT * ops.cast(ops.round(self.size) >= _MIN_IMAGE_COUNT, "float32")
        self._enqueue_rows(directions, outputs)
        return ops.log(own + weight * (neighbors - own) + 1e-30)

    def _normalize_features(self, features: Tensor) -> Tensor:
        row_count = distribution.all_reduce_sum(get_row_count(features))
        rate = ops.minimum(row_count / ops.clip(self.size + row_count, 1, _MIN_IMAGE_COUNT), 1)
        (mean,) = distribution.compute_global_means(features)
        self.center.assign(self.center + rate * (mean - self.center))
        centered = features - self.center
        return centered / (ops.norm(centered, axis=1, keepdims=True) + 1e-12)

    def _enqueue_rows(self, directions: Tensor, outputs: Tensor) -> None:
        indices = distribution.get_global_row_indices(directions)
        # The replicas average their state, which can leave a count slightly off its integer.
        start = ops.cast(ops.round(self.next_index), "int32")
        slots = ops.one_hot((start + indices) % _CAPACITY, _CAPACITY, axis=0, dtype="float32")
        slots *= ops.cast(indices < _CAPACITY, "float32")
        is_written = distribution.all_reduce_sum(ops.sum(slots, axis=1, keepdims=True))
        for buffer, rows in (self.directions, directions), (self.outputs, outputs):
            written = distribution.all_reduce_sum(ops.matmul(slots, rows))
            buffer.assign((1 - is_written) * buffer + written)
        row_count = ops.sum(is_written)
        self.size.assign(ops.minimum(self.size + row_count, _CAPACITY))
        self.next_index.assign((ops.round(self.next_index) + row_count) % _CAPACITY)


def _reduce_width(features: Tensor, width: int) -> Tensor:
    """Sum the features that are `width` apart, which roughly preserves the angles between rows."""
    part_count = math.ceil(features.shape[1] / width)
    padded = ops.pad(features, [(0, 0), (0, part_count * width - features.shape[1])])
    return ops.sum(ops.reshape(padded, (-1, part_count, width)), axis=1)
