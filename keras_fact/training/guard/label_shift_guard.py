"""Keeps a `fit` from forcing the source's class prior on a target that has another.

Statistics per domain pull the target's predictions towards the source's prior, and so hide a label
shift. The guard detects one in an extra pass, which has the target's statistics in the early layers
only: they remove most of a change of style, and leave the classes. It then measures how the
source's features would move under the target's prior, and makes whitening keep that difference.
A target that is mostly one class has that class's statistics, so it takes the source's instead.
"""

import itertools
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_fact.backend import Tensor, distribution, get_row_count, xla
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import OutputSpec, inference, inspection
from keras_fact.objectives.estimates import MovingEstimates
from keras_fact.training import migrations
from keras_fact.training.guard.whitening_hook import GuardHook, PriorEffect

# The guard acts above this total variation distance from the source's prior. The source's
# statistics take over if one class's proportion exceeds the source's by the second value.
_MIN_DISTANCE, _MIN_DOMINANCE = 0.15, 0.35
# Errors alone distort the prior, in proportion to the confidence that is lost on the target.
_DISTANCE_PER_LOST_CONFIDENCE = 0.7
# The estimates average this many images per class. The extra pass takes this many per replica.
_IMAGES_PER_CLASS, _IMAGES_PER_PASS = 40, 8
# Each action reaches its full strength this far above its threshold.
_RAMP_WIDTH = 0.08


class Correction(NamedTuple):
    """What the guard changes in a step: whitening, the target's penalties and its labels' prior."""

    hook: GuardHook | None = None
    penalty_weight: Tensor = 1.0
    class_prior: Tensor = None


class LabelShiftGuard(MovingEstimates):
    """Moving estimates of both domains' class priors, and of their effect on each channel.

    Attributes:
        priors: The proportions of the predicted classes, as `(domains, classes)`. The source's
            labels are not used, so that the classifier's own confusions show in both.
        confidences: The mean top probability, on the source and in the extra pass.
        moments: The means of w, w·z and w·z² for each channel of every `DomainWhitening`, where z
            is the standardized source, and w weights its rows to have the target's prior.
        early_prior: The proportions of the predicted classes in the extra pass.
    """

    def build_for(self, classifier: keras.Model, output_count: int) -> None:
        layers = [x for x in inspection.get_whitening_layers(classifier) if x.built]
        self._widths = {id(layer): layer.beta.shape[0] for layer in layers}
        self._early_ids = frozenset(map(id, inspection.select_early_layers(layers)))
        self.updates = self.add_estimate("updates", ())
        self.priors = self.add_estimate("priors", (2, max(output_count, 2)))
        self.confidences = self.add_estimate("confidences", (2,))
        self.moments = self.add_estimate("moments", (3, sum(self._widths.values())))
        self.early_prior = self.add_estimate("early_prior", self.priors.shape[1:])
        self.built = True

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        super().load_own_variables(migrations.migrate_guard_variables(store))

    def applies_to(self, spec: OutputSpec) -> bool:
        """Return whether each image has one class. Raise if the outputs' scale is unknown."""
        if spec.task == "multi_label" or not spec.has_image_classes:
            return False
        return bool(spec.check_classification("The label-shift guard (`guard=False` disables it)"))

    def compute_correction(self, layers: Sequence[DomainWhitening] = ()) -> Correction:
        """Return the step's correction, which changes nothing while the student's `layers` are new.

        A new network can predict one class for any target. Acting on that would teach it the class.
        """
        counts = [x.updates.value[domains.SOURCE_SLOT] for x in layers if x.built]
        is_trained = ops.max(ops.stack(counts)) >= domains.TRAINED_UPDATE_COUNT if counts else True
        source, target = ops.unstack(self._get_priors())
        lost_confidence = ops.maximum(self.confidences.value[0] - self.confidences.value[1], 0)

        def compute_strength(distance: Tensor, threshold: float) -> Tensor:
            excess = distance - _DISTANCE_PER_LOST_CONFIDENCE * lost_confidence - threshold
            return ops.where(is_trained, ops.clip(excess / _RAMP_WIDTH, 0, 1), 0)

        difference = self.early_prior - self.priors.value[0]
        shift = compute_strength(ops.sum(ops.abs(difference)) / 2, _MIN_DISTANCE) * (
            target - source
        )
        hook = GuardHook(
            self._compute_effects(), compute_strength(ops.max(difference), _MIN_DOMINANCE)
        )
        return Correction(hook, 1 - ops.sum(ops.abs(shift)) / 2, source + shift)

    def observe_step(
        self,
        student: keras.Model,
        spec: OutputSpec,
        correction: Correction,
        outputs: tuple[Tensor, Tensor],
        target_images: Tensor,
    ) -> None:
        """Update the estimates, from the student's `outputs` for the source and `target_images`."""
        source, target = (_summarize_predictions(spec, x) for x in outputs)
        early = target
        if self._widths:
            early = _summarize_predictions(spec, self._run_extra_pass(student, target_images))
        self._update(self.early_prior, early.prior, early)
        self._update(self.confidences, ops.stack([source.confidence, early.confidence]), early)
        if self._widths and correction.hook:
            weights = ops.sum(
                source.classes * correction.class_prior / self._get_priors()[0], axis=1
            )
            moments = self._compute_weighted_moments(correction.hook.source_inputs, weights)
            self._update(self.moments, moments, source)
        self._update(self.priors, ops.stack([source.prior, target.prior]), target)
        self.updates.assign(self.updates + 1)

    def _run_extra_pass(self, student: keras.Model, target_images: Tensor) -> Tensor:
        images = target_images[:_IMAGES_PER_PASS]
        deep = {
            key: PriorEffect(ops.zeros(n), ops.ones(n))
            for key, n in self._widths.items()
            if key not in self._early_ids
        }
        slices = [domains.Slice("target", ops.shape(images)[0])]
        scope = domains.TrainingScope(slices, (), GuardHook(deep, source_weight=1.0))
        with inference.suppress_losses(student), domains.use_scope(scope):
            return inference.call_classifier(student, images)

    def _update(self, estimate: keras.Variable, value: Tensor, batch: "_Summary") -> None:
        row_count = distribution.all_reduce_sum(get_row_count(batch.classes))
        rate = row_count / (_IMAGES_PER_CLASS * max(self.priors.shape[1], 10))
        estimate.assign(estimate + ops.clip(rate, 1 / (self.updates + 1), 1) * (value - estimate))

    def _get_priors(self) -> Tensor:
        priors = self.priors.value + 1e-3 / self.priors.shape[1]
        return priors / ops.sum(priors, axis=1, keepdims=True)

    def _compute_effects(self) -> dict[int, PriorEffect]:
        # The constants give a mean of 0 and a deviation of 1 before the first update.
        weight, first, second = ops.unstack(self.moments.value)
        mean = first / (weight + 1e-3)
        deviation = ops.sqrt(
            ops.maximum((second + 1e-3) / (weight + 1e-3) - ops.square(mean), 0.05)
        )
        spans = itertools.pairwise(itertools.accumulate(self._widths.values(), initial=0))
        return {
            key: PriorEffect(mean[start:end], deviation[start:end])
            for key, (start, end) in zip(self._widths, spans, strict=True)
        }

    def _compute_weighted_moments(self, inputs: Mapping[int, Tensor], weights: Tensor) -> Tensor:
        """Return one step's `moments`, from each layer's `(rows, positions, channels)` inputs."""
        row_moments = []
        for key, width in self._widths.items():
            features = inputs.get(key, ops.zeros((ops.shape(weights)[0], 1, width)))
            row_moments.append(xla.call_compiled(_compute_row_moments, ops.stop_gradient(features)))
        mean, variance = (ops.concatenate(x, axis=1) for x in zip(*row_moments, strict=True))
        mean -= distribution.compute_global_means(mean)[0]
        # The constant keeps a dead channel as it is.
        square = ops.maximum(variance, 0) + ops.square(mean) + 1e-3
        terms = weights[:, None, None] * ops.stack([ops.ones_like(mean), mean, square], axis=1)
        total, weighted = distribution.compute_global_means(square, terms)
        return weighted / ops.stack([ops.ones_like(total), ops.sqrt(total), total])


def _compute_row_moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return ops.moments(ops.cast(features, "float32"), [1])


class _Summary(NamedTuple):
    """A batch's one-hot predicted classes, their proportions, and their mean probability."""

    classes: Tensor
    prior: Tensor
    confidence: Tensor


def _summarize_predictions(spec: OutputSpec, outputs: Tensor) -> _Summary:
    probabilities = ops.cast(ops.stop_gradient(spec.to_probabilities(outputs)), "float32")
    classes = ops.one_hot(ops.argmax(probabilities, axis=1), spec.class_count, dtype="float32")
    return _Summary(classes, *distribution.compute_global_means(classes, ops.max(probabilities, 1)))
