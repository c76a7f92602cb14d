"""Classification: candidates are judged by how well similar images agree under them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from sklearn.metrics import cohen_kappa_score

from keras_fact import selection
from keras_fact.adaptation import augmentation_check
from keras_fact.adaptation.candidate import STUDENT, Candidate, Candidates, get_baseline
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.features.head_fitter import HeadFitter, extract_views
from keras_fact.adaptation.predictor import Predictor
from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.task import Scores, Task, TaskData
from keras_fact.conversion.convert import convert
from keras_fact.data.sampler import BatchSampler
from keras_fact.data.sampling import infer_preprocessing, sample_indexed_images
from keras_fact.data.support_set import LabeledImages, read_support_set
from keras_fact.models import (
    ModelMetadata,
    OutputSpec,
    check_model_range,
    get_metadata,
    inspection,
    set_metadata,
)
from keras_fact.scoring import metrics, validators
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.scoring.perturbation import perturb_images
from keras_fact.selection import AccuracyEstimate, Assumption, Predictions, choice, estimates
from keras_fact.selection.evidence import UNADAPTED

SAMPLE_SIZE = 1024
_SOURCE_SAMPLE_SIZE = 512
_MIN_IMAGE_COUNT = 16
# A linear head needs more images for more classes, and they cost it little.
_FROZEN_IMAGES_PER_CLASS, _MAX_FROZEN_SAMPLE_SIZE = 64, 4096
# Warped images only fill the table's scores, and each costs a pass of the backbone.
_FROZEN_WARPED_COUNT = 32
# A student does not learn one image in this many, so that those can estimate its accuracy.
_UNLEARNED_INTERVAL = 5


class Classification(Task):
    """A task with one class per image.

    Attributes:
        class_prior: The target's class proportions, if they are given.
        source_prior: Those of the source, if there is one.
        sampler: The source's batches.
        target_indices: The index in the target of each image of `target_sample`.
        unlearned_rows: The rows of `target_sample` that a student of `teacher` must not learn.
        predictor: Runs the candidates.
        teacher: A foundation model's predictions for `target_sample`, if there is one.
    """

    source_prior: np.ndarray | None = None
    teacher: Predictions | None = None
    unlearned_rows = slice(None, None, _UNLEARNED_INTERVAL)

    def __init__(
        self, model: keras.Model, spec: OutputSpec, data: TaskData, recipe: Recipe, is_frozen: bool
    ) -> None:
        super().__init__(model, spec, data, recipe, is_frozen)
        self.class_prior, self._class_names = data.class_prior, data.class_names
        is_known = data.support_set is not None or data.class_prior is not None
        needs_one_class = recipe.steps or is_known or data.source is not None
        spec.check_classification("Adaptation", multi_label=not needs_one_class)
        if data.target is not None:
            self._sample_target(model, data, is_frozen)
        if data.source is None:
            self.model = self._convert_without_source(model, recipe)
        else:
            layers: list[str] | None = [] if is_frozen else None
            self.model, _, self.sampler = recipe.convert_model(model, data.source, None, layers)
            self.source_sample = _sample_source(self.sampler)
            labels = self.source_sample.labels
            self.source_prior = np.mean(labels[:, None] == np.arange(spec.class_count), axis=0)
        if is_frozen:
            images = self.target_sample if data.source is None else self.source_sample.images
            self.backbone = FrozenBackbone(self.model, spec, images.shape[1:])
        if self.backbone and data.source is not None:
            domains = self.sampler.get_source_columns().items()
            self.source_views = [
                view for name, x in domains for view in extract_views(self.backbone, name, *x)
            ]
        self.predictor = Predictor(spec, self.backbone)
        self._predict_once = functools.cache(self._predict_sample)

    @functools.cached_property
    def head_fitter(self) -> HeadFitter:
        assert self.backbone
        sample = None if self.source is None else self.source_sample
        return HeadFitter(
            self.backbone, self.source_views, sample, self.target_sample, self.class_prior
        )

    @property
    def has_reliable_teacher(self) -> bool:
        """Whether the teacher's labels replace those that a model could give itself."""
        return self.teacher is not None and self.teacher.assumption == Assumption.FOUNDATION_MODEL

    def predict(self, candidate: Candidate) -> Predictions:
        """Return the predictions of `candidate` for `target_sample`."""
        return self._predict_once(candidate)[0]

    def has_collapsed(self, candidate: Candidate) -> bool:
        return choice.has_collapsed(self.predict(candidate), self._get_known_prior())

    def find_label_destroying_augmentations(self) -> list[str]:
        if self.source is None or self.backbone:
            return []
        return augmentation_check.find_label_destroying_augmentations(
            self.model, self.predictor, self.source_sample
        )

    def name_backup(self, run_index: int) -> str:
        return "" if self.target is None else str(run_index)

    def score_model(self, model: keras.Model, data: Any, exclude_support: bool = False) -> Scores:
        excluded = self.support.images if self.support and exclude_support else ()
        predict = self.predictor.predict_outputs
        score = metrics.score_model(model, data, None, self._class_names, excluded, predict)
        scores: Scores = {"accuracy": score.accuracy, "loss": score.loss}
        return scores if score.image_counts.any() else dict.fromkeys(scores)

    def measure_quality(self, model: keras.Model, sample: Any) -> float:
        classes = self.predictor.predict(model, sample.images)[0].argmax(axis=1)
        return cohen_kappa_score(classes, sample.labels.astype(int))

    def compute_unlabeled_gains(self, candidates: Candidates) -> np.ndarray:
        predictions, is_frozen = list(map(self.predict, candidates.values())), bool(self.backbone)
        return selection.compute_unlabeled_gains(
            predictions, self._get_known_prior(), is_frozen, self.is_new
        )

    def predict_support_set(self, model: keras.Model) -> np.ndarray:
        return self.predictor.predict(model, self.support.images)[0]

    def score_examples(self, candidate: Candidate) -> np.ndarray:
        return 1.0 * (self.get_support_predictions(candidate).argmax(axis=1) == self.support.labels)

    def score_support_set(self, candidate: Candidate) -> float:
        probabilities = self.get_support_predictions(candidate)
        return selection.compute_label_score(probabilities, self.support.labels)

    def compute_support_gains(self, candidate: Candidate, baseline: Candidate) -> np.ndarray:
        """A new model replaces nothing, so it must beat the most frequent class."""
        if not self.is_new:
            return super().compute_support_gains(candidate, baseline)
        labels = self.support.labels
        return self.score_examples(candidate) - (labels == np.bincount(labels).argmax())

    def sort_support_set(self) -> np.ndarray:
        return np.argsort(self.support.labels, kind="stable")

    def list_learned_images(self, metadata: ModelMetadata) -> tuple[str, ...]:
        return (*metadata.learned_images, *metrics.hash_images(self.support.images))

    def estimate_accuracies(self, candidates: Candidates) -> dict[str, AccuracyEstimate]:
        """Without labels, use the agreement with a reliable teacher, or with the adapted others."""
        if self.support:
            return {
                name: estimates.estimate_with_labels(
                    self.score_examples(x),
                    self.support.weights,
                    (x.held_out and x.held_out.learned_fraction) or 1,
                )
                for name, x in candidates.items()
            }
        predictions = {name: self.predict(x) for name, x in candidates.items()}
        references = [x for x in predictions.values() if x.assumption not in UNADAPTED]
        references = [self.teacher] if self.teacher and self.has_reliable_teacher else references
        result = {}
        for name, own in predictions.items():
            rows = self.unlearned_rows if name == STUDENT else slice(None)
            if others := [x.classes[rows] for x in references if x is not own]:
                result[name] = estimates.estimate_from_agreement(own.classes[rows], others)
        return result

    def describe_candidate(self, candidate: Candidate, candidates: Candidates) -> Scores:
        own, baseline = self.predict(candidate), self.predict(get_baseline(candidates))
        warped = own.warped_probabilities
        return {
            "changed_share": float(np.mean(own.classes != baseline.classes)),
            **validators.compute_target_scores(own.probabilities[: len(warped)], warped),
        }

    def describe_support_score(self, candidate: Candidate) -> Scores:
        return {"support_accuracy": float(self.score_examples(candidate).mean())}

    def list_review_indices(self, candidate: Candidate) -> np.ndarray:
        predictions, features = self._predict_once(candidate)
        rows = selection.sort_by_cluster(predictions.classes, features)
        labeled = metrics.hash_images(self.support.images if self.support else ())
        labeled += get_metadata(self.model).learned_images
        return self.target_indices[rows[~metrics.find_copies(self.target_sample, labeled)[rows]]]

    def _get_known_prior(self) -> np.ndarray | None:
        if self.class_prior is not None or not self.support:
            return self.class_prior
        return np.mean(self.support.labels[:, None] == np.arange(self.spec.class_count), axis=0)

    def _predict_sample(self, candidate: Candidate) -> tuple[Predictions, np.ndarray]:
        """Return the predictions for the sample, and its features."""
        images, count = np.concatenate([self.target_sample, self._warped]), len(self.target_sample)
        probabilities, features = self.predictor.predict(candidate.network, images)
        clean, warped = np.split(probabilities, [count])
        neighbors = find_neighbors(features[:count])
        return Predictions(candidate.assumption, clean, warped, neighbors), features[:count]

    def _sample_target(self, model: keras.Model, data: TaskData, is_frozen: bool) -> None:
        size, class_count = SAMPLE_SIZE, self.spec.class_count
        if is_frozen:
            size = min(max(_FROZEN_IMAGES_PER_CLASS * class_count, size), _MAX_FROZEN_SAMPLE_SIZE)
        images, self.target_indices = sample_indexed_images(data.target, "target", size)
        if data.support_set is not None:
            support = read_support_set(data.support_set, images, class_count, data.class_names)
            self.support = _remove_learned_images(support, model)
        self.target_sample, warped = images, images[: _FROZEN_WARPED_COUNT if is_frozen else None]
        self._warped = perturb_images(model, warped) if images.ndim == 4 else warped

    def _convert_without_source(self, model: keras.Model, recipe: Recipe) -> keras.Model:
        sample = self.target_sample
        if len(sample) < _MIN_IMAGE_COUNT:
            raise ValueError(
                f"`adapt` needs at least {_MIN_IMAGE_COUNT} images to tell whether it helps, and "
                f"gains from a few hundred. Received: {len(sample)} images"
            )
        if recipe.steps and sample.ndim != 4:
            raise ValueError(
                "To train, `adapt` needs `images` of shape (count, height, width, channels). Pass "
                f"`steps=0` to only re-estimate the statistics. Received: shape={sample.shape}"
            )
        advice = "Rescale `images` to the model's range."
        check_model_range(inspection.unwrap_trainer(model), sample, advice)
        result = convert(model, layers=[])
        metadata, observed = get_metadata(result), infer_preprocessing(self.target, sample)
        # The source's range is known more reliably than the target's.
        rescaling = metadata.preprocessing.rescaling or observed.rescaling
        merged = metadata.preprocessing.merge(dataclasses.replace(observed, rescaling=rescaling))
        set_metadata(result, metadata, preprocessing=merged, from_logits=self.spec.from_logits)
        return result


def take_rows(batches: Iterator[Any], batch_count: int) -> LabeledImages:
    """Return the rows of the next `batch_count` batches of a source."""
    columns = zip(*itertools.islice(batches, batch_count), strict=True)
    images, labels, *weights = map(np.concatenate, columns)
    return LabeledImages(images, labels.ravel(), *weights)


def _sample_source(sampler: BatchSampler) -> LabeledImages:
    # A repeated image would be its own evidence in a cross-validation.
    batch_count = min(math.ceil(_SOURCE_SAMPLE_SIZE / sampler.batch_size), sampler.steps - 1)
    return take_rows(sampler.iterate_epoch(), max(batch_count, 1))


def _remove_learned_images(support: LabeledImages, model: keras.Model) -> LabeledImages:
    """Return the labels that can still score `model`."""
    is_new = ~metrics.find_copies(support.images, get_metadata(model).learned_images)
    if not is_new.any():
        raise ValueError(
            "The model has learned every label of `support_set`, so they cannot score it. Label "
            "other images, or start from the model that has not learned them."
        )
    return LabeledImages(*(column[is_new] for column in support if column is not None))
