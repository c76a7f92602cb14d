"""MEC's pseudo-labels: smoothed over similar images, sharpened, and balanced by class."""

import keras

from keras_fact.backend import Tensor
from keras_fact.objectives.pseudo_labels.label_balancer import LabelBalancer
from keras_fact.objectives.pseudo_labels.neighbor_memory import NeighborMemory
from keras_fact.objectives.views import StepContext, ViewOutputs


class PseudoLabeler(keras.layers.Layer):
    """The state behind one objective's pseudo-labels."""

    def __init__(self, output_count: int, feature_width: int) -> None:
        super().__init__()
        self.balancer = LabelBalancer(output_count)
        self.memory = NeighborMemory(output_count, feature_width)
        self.built = True

    def compute_log_labels(self, target: ViewOutputs, step: StepContext) -> Tensor:
        """Update the state, and return the logarithm of each `target` row's soft label."""
        spec = step.output_spec
        source = spec.to_log_probabilities(step.labeled_outputs)
        if spec.is_per_pixel:
            labels, pixel_rank = spec.to_log_probabilities(target.outputs), len(spec.shape) - 1
        else:
            labels, pixel_rank = self.memory.smooth_predictions(spec, *target), 0
        return self.balancer.balance_labels(
            source, labels, step.progress, step.class_prior, pixel_rank
        )
