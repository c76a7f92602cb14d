"""Fine-tuning of a classifier on labeled target images, with both papers' parts.

Each domain has its own normalization statistics, the source takes the target's Fourier amplitudes,
and the unlabeled images can learn, under augmentation, the class that their clean view gets.
"""

import dataclasses
import math
from collections.abc import Callable

import keras
import numpy as np

from keras_fact.adaptation import symmetries
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.soft_label_trainer import AugmentDomains, SoftLabelTrainer
from keras_fact.adaptation.tasks.classification import Classification, take_rows
from keras_fact.backend import Tensor
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.data.support_set import LabeledImages
from keras_fact.layers import FourierAmplitudeMix, RandomWarpStyle
from keras_fact.models import inspection

# A run takes this many steps, and one more for each labeled image.
_BASE_STEPS, _STEPS_PER_ROUND = 128, 64
# True labels allow larger steps than a model's own do.
_RATE_FACTOR = 4
# The moving statistics must follow the weights within a short run.
_MOMENTUM = 0.9


class _MixAmplitudes(AugmentDomains):
    """Gives the source the target's amplitudes, unless `mix` is `None`. It changes no colors."""

    def __init__(self, mix: FourierAmplitudeMix | None) -> None:
        super().__init__(RandomWarpStyle(filtering=0, contrast=0.3, sigma=0, dtype="float32"))
        self.mix = mix

    def restyle_source(self, source: Tensor, target: Tensor) -> Tensor:
        return self.augment(self.mix(source, target, training=True) if self.mix else source)


class FineTuner:
    """Trains copies of `baseline`, for as long as `label_count` labeled images need.

    Attributes:
        steps: The steps of a whole run.
    """

    def __init__(
        self, problem: Problem, task: Classification, baseline: keras.Model, label_count: int
    ) -> None:
        recipe, self._task = problem.recipe, task
        self.steps = min(recipe.steps, _BASE_STEPS + label_count)
        self._batch_size, self._rng = max(recipe.batch_size // 2, 2), np.random.default_rng(0)
        images = task.target_sample if task.source is None else task.source_sample.images
        data_format = inspection.infer_data_format(baseline, (None, *images.shape[1:]))
        self._flips = symmetries.find_flips(
            images, lambda x: task.predictor.predict(baseline, x)[0].argmax(axis=1), data_format
        )
        mix = FourierAmplitudeMix(data_format=data_format, dtype="float32")
        self.trainer = SoftLabelTrainer(
            baseline,
            task.spec,
            dataclasses.replace(recipe, steps=self.steps, batch_size=self._batch_size),
            _MixAmplitudes(None if "color" in recipe.omitted_augmentations else mix),
            _RATE_FACTOR,
            momentum=_MOMENTUM,
        )
        self._source_batches = None if task.source is None else task.sampler.iterate_forever()

    def fit(
        self,
        start: keras.Model,
        labeled: LabeledImages,
        label_target: Callable[[keras.Model], LabeledImages] | None = None,
        fraction: float = 1,
    ) -> tuple[keras.Model, History]:
        """Return a trained copy of `start`, and each round's step and loss.

        Args:
            start: A network like the baseline.
            labeled: Target images with soft labels.
            label_target: Gives pseudo-labels before each round. They fill half of the target rows.
            fraction: The final part of a whole run that this one takes.
        """
        (model := self.trainer.model).set_weights(start.get_weights())
        step_count = math.ceil(fraction * self.steps)
        self.trainer.reset_optimizer(self.steps - step_count)
        history: History = {"step": [], "loss": []}
        for steps in np.array_split(range(step_count), math.ceil(step_count / _STEPS_PER_ROUND)):
            count = len(steps) * self._batch_size
            target, source = self._draw_rows(labeled, count), None
            if label_target:
                pseudo_labeled = self._draw_rows(label_target(model), count // 2)
                target.images[1::2], target.labels[1::2] = pseudo_labeled[:2]
            if self._source_batches:
                batch_count = math.ceil(count / self._task.sampler.batch_size)
                source = self._draw_rows(take_rows(self._source_batches, batch_count), count)
            history["step"].append(float(steps[-1] + 1))
            history["loss"].append(self.trainer.fit_rows(target, source))
        return copy_with_metadata(model), history

    def _draw_rows(self, rows: LabeledImages, count: int) -> LabeledImages:
        """Return `count` randomly flipped `rows`, in which each class is equally likely."""
        classes = rows.labels.argmax(axis=1) if rows.labels.ndim > 1 else rows.labels.astype(int)
        weights = 1 / np.bincount(classes)[classes]
        indices = self._rng.choice(len(classes), count, p=weights / weights.sum())
        images = rows.images[indices].astype(np.result_type(rows.images, self._task.target_sample))
        for flip in self._flips:
            is_flipped = self._rng.random(count) < 0.5
            images[is_flipped] = flip(images[is_flipped])
        sample_weights = None if rows.weights is None else rows.weights[indices]
        return LabeledImages(images, rows.labels[indices], sample_weights)
