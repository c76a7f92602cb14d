"""Segmentation: training on crops, a search for the target's scale, and Dice."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks import mask_adjustments
from keras_fact.adaptation.tasks.stability import StabilityTask
from keras_fact.adaptation.tasks.task import Scores, TaskData
from keras_fact.data import crops, masks
from keras_fact.data.image_dataset import get_image_dataset
from keras_fact.data.masks import Example
from keras_fact.models import (
    LossSpec,
    OutputSpec,
    check_model_range,
    get_input_shape,
    inspection,
    tiling,
)
from keras_fact.scoring import masks as mask_scores

_CROP_SIZE, _MIN_CROP_COUNT = 64, 4096
# Candidates are judged on larger crops, with this many pixels in total.
_SAMPLE_SIZE, _SAMPLED_PIXEL_COUNT = 256, 2**19
_STATISTICS_CROP_COUNT, _MAX_SUPPORT_COUNT = 128, 64
# A stable candidate may still have erased a class, or spread it over the background.
_MAX_SHARE_RATIO = 2


class Segmentation(StabilityTask):
    """A task with a class for each pixel.

    No default candidate trains on pseudo-labels, which raise the stability even as Dice falls.
    """

    batch_size, learning_rate, review_count = 8, 5e-3, 2

    def __init__(
        self, model: keras.Model, spec: OutputSpec, data: TaskData, recipe: Recipe, is_frozen: bool
    ) -> None:
        spec.check_classification("Adapting per-pixel outputs", per_pixel=True, multi_label=False)
        super().__init__(model, spec, data, recipe, is_frozen)
        loss = LossSpec.from_loss(model.loss or inspection.unwrap_trainer(model).loss)
        model, (source, target, support_set, class_prior, _) = self.model, data
        self._ignore_class = loss.ignore_class
        # How many rows a run trains on. Without steps, a few still give the source's prior.
        self._row_count = recipe.steps * recipe.batch_size or _STATISTICS_CROP_COUNT
        self._fixed_size, self._multiple = (
            get_input_shape(model)[1:3],
            tiling.find_size_multiple(model),
        )
        self._given_prior = self._class_prior = class_prior
        self._sample_classes: dict[tuple[keras.Model, float], np.ndarray] = {}
        if target is not None:
            self._target_sizes = sizes = _list_sizes(target)
            self._sample = self._draw_sample(target, sizes, labeled=False)[0]
            check_model_range(model, self._sample, "Rescale the images to the model's range.")
            self._crop_size = self._choose_crop_size(_CROP_SIZE, sizes)
        if source is not None:
            self._crop_size = self._choose_crop_size(_CROP_SIZE, sizes := _list_sizes(source))
            count = min(max(len(sizes), _MIN_CROP_COUNT), self._row_count)
            self.source = self._crop(source, count)
            self.source_sample = tuple(self._draw_sample(source, sizes, labeled=True))
            source_prior = _measure_prior(
                get_image_dataset(self.source).labels, self.spec.class_count
            )
            self._class_prior = source_prior if class_prior is None else class_prior
        if support_set is not None:
            if not crops.has_masks(support_set):
                raise ValueError("`support_set` needs masks. Pass `(images, masks)`, or omit it.")
            examples = self._iterate_labeled(support_set, "support set")
            self.support = list(map(tuple, itertools.islice(examples, _MAX_SUPPORT_COUNT + 1)))
            if len(self.support) > _MAX_SUPPORT_COUNT:
                raise ValueError(
                    f"`support_set` is over the limit of {_MAX_SUPPORT_COUNT} masks. Train on "
                    "them as one more source."
                )

    def select_scale(self, baseline: keras.Model) -> None:
        """Set `scale`, and `target_sample` at that scale."""
        # A model that resizes its inputs and outputs needs to know their size.
        if self._fixed_size == (None, None) and len(set(self._target_sizes)) == 1:
            scales = mask_adjustments.list_scales(self._target_sizes[0])
            measure = functools.partial(self._measure_scale, baseline)
            self.scale = mask_adjustments.choose_scale(scales, measure)
        sample = self._crop(self.target, _STATISTICS_CROP_COUNT, self.scale, labeled=False)
        images = get_image_dataset(sample).images
        self.target_sample = images[np.random.default_rng(0).permutation(len(images))]

    def count_labels(self) -> int:
        return len(self.support)

    def create_target_rows(self) -> Any:
        count = min(max(len(self._target_sizes), _MIN_CROP_COUNT), self._row_count)
        return self._crop(self.target, count, self.scale, labeled=False)

    def iterate_target(self) -> Iterator[np.ndarray]:
        return (x.image for x in masks.iterate_examples(self.target, "target", labeled=False))

    def list_support_examples(self) -> list[tuple[np.ndarray, ...]]:
        return self.support or []

    def predict_support_set(self, model: keras.Model) -> np.ndarray:
        return np.array([self.measure_quality(model, [example]) for example in self.support])

    def plan_refinement(self, rows: np.ndarray) -> dict[str, Any]:
        """Pool equally many crops of any source and of the support set."""
        sources = [] if self.source is None else [self.source]
        count = len(self.source) if sources else min(self._row_count, _MIN_CROP_COUNT)
        support = self._crop(examples := [self.support[i] for i in rows], count, self.scale)
        if len(support) < count:  # An image of the crop's own size gives only one.
            support = self._crop(examples * math.ceil(count / len(rows)), count, self.scale)
        return {"source": [*sources, support], "target": None, "method": []}

    def adjust_network(self, network: keras.Model) -> keras.Model:
        probabilities = mask_adjustments.predict_at_scale(
            network, self.spec, self._sample, self.scale
        )
        model = mask_adjustments.add_foreground_bias(
            network, self.spec, probabilities, self._given_prior
        )
        return mask_adjustments.rescale_model(model, self._target_sizes[0], self.scale)

    def score_model(self, model: keras.Model, data: Any, exclude_support: bool = False) -> Scores:
        excluded = [image for image, _ in self.support or ()] if exclude_support else []
        examples = (
            x
            for x in self._iterate_labeled(data, "test set")
            if not any(np.array_equal(x.image, image) for image in excluded)
        )
        confusions = mask_scores.count_confusions(model, examples, self.spec.class_count)
        return {"dice": mask_scores.compute_dice(confusions) if confusions.any() else None}

    def measure_quality(self, model: keras.Model, sample: Any) -> float:
        return self.score_model(model, sample)["dice"] or 0.0

    def measure_stability(self, model: keras.Model) -> float:
        return self._compare_scales(*mask_adjustments.unwrap_model(model, self.scale))

    def is_prediction_distribution_valid(
        self, model: keras.Model, baseline: keras.Model, early: keras.Model
    ) -> bool:
        predictions = (
            self._predict_classes(*mask_adjustments.unwrap_model(x, self.scale))
            for x in (model, baseline)
        )
        new, old = (_measure_prior(x, self.spec.class_count, False) for x in predictions)
        # Without the source, only an erased class can be recognized.
        known = np.stack([old, old if self._class_prior is None else self._class_prior])
        upper = np.inf if self._class_prior is None else _MAX_SHARE_RATIO * known.max(axis=0)
        return bool(np.all((new >= known.min(axis=0) / _MAX_SHARE_RATIO) & (new <= upper + 1e-3)))

    def _measure_scale(self, model: keras.Model, scale: float) -> float:
        if self.support is not None:
            scaled = mask_adjustments.rescale_model(model, self._target_sizes[0], scale)
            return self.measure_quality(scaled, self.support)
        return self._compare_scales(model, scale)

    def _compare_scales(self, model: keras.Model, scale: float) -> float:
        """Return the Dice with the masks at the next smaller and larger scale.

        Structures that the model has learned persist there. Noise that it mistakes for them does
        not. No candidate trains for this, as the views of a step all have one scale.
        """
        step, own = mask_adjustments.SCALE_STEP, self._predict_classes(model, scale)
        others = (self._predict_classes(model, x) for x in (scale / step, scale * step))
        confusions = sum(mask_scores.count_pairs(own, x, self.spec.class_count) for x in others)
        return mask_scores.compute_dice(np.asarray(confusions), default=0)

    def _predict_classes(self, model: keras.Model, scale: float) -> np.ndarray:
        if (key := (model, round(scale, 3))) not in self._sample_classes:
            probabilities = mask_adjustments.predict_at_scale(model, self.spec, self._sample, scale)
            self._sample_classes[key] = probabilities.argmax(axis=-1).astype("int16")
        return self._sample_classes[key]

    def _iterate_labeled(self, data: Any, role: str) -> Iterator[Example]:
        return map(self._mark_ignored, masks.iterate_examples(data, role, labeled=True))

    def _mark_ignored(self, example: Example) -> Example:
        if example.mask is None:
            return example
        mask = masks.mark_ignored(example.mask, self.spec.class_count, self._ignore_class)
        return Example(example.image, mask)

    def _choose_crop_size(self, limit: int, sizes: list[tuple[int, ...]]) -> tuple[int, ...]:
        lengths = np.minimum(np.median(sizes, axis=0).astype(int), limit)
        lengths = np.maximum(lengths - lengths % self._multiple, self._multiple)
        return tuple(x or int(y) for x, y in zip(self._fixed_size, lengths, strict=True))

    def _draw_sample(
        self, data: Any, sizes: list[tuple[int, ...]], labeled: bool
    ) -> list[np.ndarray]:
        size = self._choose_crop_size(_SAMPLE_SIZE, sizes)
        count = max(_SAMPLED_PIXEL_COUNT // math.prod(size), 2)
        sample = crops.crop_randomly(
            data, size, count, labelled=labeled, transform=self._mark_ignored
        )
        return [column[:] for column in get_image_dataset(sample).columns]

    def _crop(self, data: Any, count: int, scale: float = 1, labeled: bool = True) -> Any:
        def transform(example: Example) -> Example:
            return mask_adjustments.rescale_example(self._mark_ignored(example), scale)

        return crops.crop_randomly(
            data, self._crop_size, count, labelled=labeled, transform=transform
        )


def _list_sizes(data: Any) -> list[tuple[int, ...]]:
    return [x.image.shape[:2] for x in masks.iterate_examples(data, "data", labeled=False)]


def _measure_prior(labels: Any, class_count: int, needs_classes: bool = True) -> np.ndarray:
    """Return each class's proportion of the pixels in an array or a `DiskArray` of masks."""
    counts = np.zeros(class_count + 1)
    for index in range(len(labels)):
        counts += np.bincount(labels[index : index + 1].ravel() + 1, minlength=class_count + 1)
    if needs_classes and np.count_nonzero(counts[1:]) < 2:
        raise ValueError(
            "The source's masks have fewer than two classes. The value 255 marks pixels to ignore, "
            "so divide masks of 0 and 255 by 255."
        )
    return counts[1:] / counts[1:].sum()
