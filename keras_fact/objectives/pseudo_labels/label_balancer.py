"""Class balancing of pseudo-labels.

A classifier that learns from its own labels reinforces its errors: two classes merge, and one stays
empty. So the labels are reweighted by class, just enough to keep each class's proportion within
bounds. This is Sinkhorn scaling with inequality constraints, spread over the steps of a run.
"""

import math

from keras import ops

from keras_fact.backend import Tensor, distribution, get_row_count
from keras_fact.objectives.estimates import MovingEstimates

# Soft labels let early errors be corrected, and hard ones give the last points of accuracy.
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.6, 0.2
# A class's proportion may lie between the expected and the uniform one, or outside by a factor.
# The factor starts large, so that the guard can observe label shift. It stays large enough for the
# shifts that the guard ignores, or a frequent class would be split.
_INITIAL_SLACK, _FINAL_LOWER_SLACK, _FINAL_UPPER_SLACK, _SLACK_DECAY_END = 3.0, 1.5, 2.0, 0.5
# A foreground is rare in every domain, and self-training erodes it, so its bounds are narrow.
_PIXEL_SLACKS = 1.2, 1.2
# Proportions are averaged over about this many images per class.
_IMAGES_PER_CLASS = 25
_MIN_PROPORTION = 1e-6


class LabelBalancer(MovingEstimates):
    """Turns target predictions into sharp labels with bounded class proportions.

    Attributes:
        source_prior: The mean prediction for the source.
        unweighted_prior: Each class's proportion of the labels, divided by its weight.
    """

    def __init__(self, output_count: int) -> None:
        super().__init__()
        # The loss, which may change, decides whether outputs are classes or two-class problems.
        self.source_prior = self.add_estimate("source_prior", (2 * output_count,))
        self.unweighted_prior = self.add_estimate("unweighted_prior", (2 * output_count,))
        self.updates = self.add_estimate("updates", ())
        self.built = True

    def balance_labels(
        self,
        log_source: Tensor,
        log_target: Tensor,
        progress: Tensor,
        prior: Tensor = None,
        pixel_rank: int = 0,
    ) -> Tensor:
        """Update the estimates, and return the logarithm of the target's labels.

        Args:
            log_source: The log-probabilities of the source rows.
            log_target: Those of the target rows. No gradient flows to either.
            progress: The fraction of the run that has passed.
            prior: The target's expected class prior, in place of the source's.
            pixel_rank: The number of spatial axes after the rows.
        """

        def compute_mean(x: Tensor) -> Tensor:
            rows = ops.mean(x, tuple(range(1, 1 + pixel_rank))) if pixel_rank else x
            return distribution.compute_global_means(rows)[0]

        source, target = (
            ops.cast(ops.stop_gradient(x), "float32") for x in (log_source, log_target)
        )
        target /= _INITIAL_TEMPERATURE + (_FINAL_TEMPERATURE - _INITIAL_TEMPERATURE) * progress
        sharpened, shape = ops.softmax(target), target.shape[1 + pixel_rank :]
        rate = distribution.all_reduce_sum(get_row_count(target)) / (
            _IMAGES_PER_CLASS * max(shape[-1], 10)
        )
        rate = ops.clip(rate, 1 / (self.updates + 1), 1)
        size, estimates = math.prod(shape), (self.source_prior, self.unweighted_prior)
        source_prior, unweighted = (ops.reshape(x.value[:size], shape) for x in estimates)
        source_prior += rate * (compute_mean(ops.exp(source)) - source_prior)
        expected = source_prior if prior is None else ops.reshape(prior, shape)
        lower_slack, upper_slack = (
            _INITIAL_SLACK + (final - _INITIAL_SLACK) * ops.minimum(progress / _SLACK_DECAY_END, 1)
            for final in (_FINAL_LOWER_SLACK, _FINAL_UPPER_SLACK)
        )
        lower, upper = (bound(expected, 1 / shape[-1]) for bound in (ops.minimum, ops.maximum))
        if pixel_rank:
            lower, upper, lower_slack, upper_slack = expected, expected, *_PIXEL_SLACKS

        def compute_weights(proportions: Tensor) -> Tensor:
            bounded = ops.clip(proportions, lower / lower_slack, upper * upper_slack)
            return (bounded + _MIN_PROPORTION) / (proportions + _MIN_PROPORTION)

        def estimate_unweighted(weights: Tensor) -> Tensor:
            normalizers = ops.sum(sharpened * weights, axis=-1, keepdims=True)
            return unweighted + rate * (compute_mean(sharpened / normalizers) - unweighted)

        weights = compute_weights(ops.where(self.updates > 0, unweighted, expected))
        weights = compute_weights(estimate_unweighted(weights))
        for estimate, value in zip(
            estimates, (source_prior, estimate_unweighted(weights)), strict=True
        ):
            estimate.assign(ops.pad(ops.reshape(value, (-1,)), [(0, estimate.shape[0] - size)]))
        self.updates.assign(self.updates + 1)
        return ops.log_softmax(target + ops.log(weights))
