"""Classification: candidates are judged by how well similar images agree under them."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import keras
import numpy as np
from sklearn.metrics import cohen_kappa_score

from keras_fact import selection
from keras_fact.adaptation import augmentation_check
from keras_fact.adaptation.candidate import Candidate, Candidates, get_baseline
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.features.head_fitter import extract_views
from keras_fact.adaptation.predictor import Predictor
from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.task import Scores, Task, TaskData
from keras_fact.conversion.convert import convert
from keras_fact.data.sampler import BatchSampler
from keras_fact.data.sampling import infer_preprocessing, sample_indexed_images
from keras_fact.data.support_set import LabeledImages, read_support_set
from keras_fact.models import OutputSpec, check_model_range, get_metadata, inspection, set_metadata
from keras_fact.scoring import metrics, validators
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.scoring.perturbation import perturb_images
from keras_fact.selection import AccuracyEstimate, Assumption, Predictions, estimates
from keras_fact.selection.evidence import UNTRAINED

SAMPLE_SIZE = 1024
_SOURCE_SAMPLE_SIZE = 512
_MIN_IMAGE_COUNT = 16
# A linear head needs more images for more classes, and they cost it little.
_FROZEN_IMAGES_PER_CLASS, _MAX_FROZEN_SAMPLE_SIZE = 64, 4096
# Warped images only fill the table's scores, and each costs a pass of the backbone.
_FROZEN_WARPED_COUNT = 128


class Classification(Task):
    """A task with one class per image.

    Attributes:
        class_prior: The target's class proportions, if they are given.
        source_prior: Those of the source, if there is one.
        sampler: The source's batches.
        target_indices: The index in the target of each image of `target_sample`.
        predictor: Runs the candidates.
    """

    source_prior: np.ndarray | None = None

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
            self.backbone = FrozenBackbone(self.model, spec, images.shape[1:], recipe.verbose)
        if self.backbone and data.source is not None:
            domains = self.sampler.get_source_columns().items()
            self.source_views = [
                view for name, x in domains for view in extract_views(self.backbone, name, *x)
            ]
        self.predictor = Predictor(spec, self.backbone)
        # Full models and linear heads have their own fitted constants.
        self._constants_prefix = "frozen_" if is_frozen else ""
        self._rule = selection.Rule.load(self._constants_prefix)
        self.evidence_weight = self._rule.evidence_weight
        self._predict_once = functools.cache(self._predict_samples)

    def predict(self, candidate: Candidate) -> Predictions:
        """Return the predictions of `candidate` for `target_sample`."""
        return self._predict_once(candidate)[0]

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
        return selection.compute_unlabeled_gains(self._predict_all(candidates), self._rule)

    def score_support_set(self, candidate: Candidate) -> float:
        probabilities = self._predict_once(candidate)[1]
        return selection.compute_label_score(probabilities, self.support.labels, self._rule)

    def estimate_accuracy(self, candidate: Candidate, candidates: Candidates) -> AccuracyEstimate:
        """Return the estimate from any support set, or else from agreement with `candidates`."""
        if self.support:
            is_correct = self._predict_once(candidate)[1].argmax(axis=1) == self.support.labels
            return estimates.estimate_with_labels(is_correct, self.support.weights)
        regressions = estimates.load_regressions(self._constants_prefix)
        return estimates.estimate_without_labels(
            self.predict(candidate), self._predict_all(candidates), regressions
        )

    def estimate_accuracies(
        self, candidates: Candidates, kept: Candidate
    ) -> dict[str, AccuracyEstimate]:
        if self.support:
            return {name: self.estimate_accuracy(x, candidates) for name, x in candidates.items()}
        if not any(x.assumption == Assumption.ANY_PRIOR for x in candidates.values()):
            return {}
        untrained = [x for x in candidates.values() if x.assumption in UNTRAINED]
        return {x.name: self.estimate_accuracy(x, candidates) for x in (*untrained, kept)}

    def describe_candidate(self, candidate: Candidate, candidates: Candidates) -> Scores:
        own, baseline = self.predict(candidate), self.predict(get_baseline(candidates))
        warped = own.warped_probabilities
        return {
            **validators.compute_target_scores(own.probabilities[: len(warped)], warped),
            "changed_share": float(np.mean(own.classes != baseline.classes)),
        }

    def describe_support_score(self, candidate: Candidate) -> Scores:
        classes = self._predict_once(candidate)[1].argmax(axis=1)
        return {"support_accuracy": float(np.mean(classes == self.support.labels))}

    def list_review_classes(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
        return self.target_indices, np.stack([x.classes for x in self._predict_all(candidates)])

    def _predict_all(self, candidates: Candidates) -> list[Predictions]:
        return list(map(self.predict, candidates.values()))

    def _predict_samples(self, candidate: Candidate) -> tuple[Predictions, np.ndarray]:
        """Return the predictions for the sample, and the probabilities for the support set."""
        parts = [self.target_sample, self._warped_images, *(self.support or ())[:1]]
        probabilities, features = self.predictor.predict(candidate.network, np.concatenate(parts))
        clean, warped, support = np.split(probabilities, np.cumsum(list(map(len, parts[:2]))))
        neighbors = find_neighbors(features[: len(clean)])
        return Predictions(candidate.assumption, clean, warped, neighbors), support

    def _sample_target(self, model: keras.Model, data: TaskData, is_frozen: bool) -> None:
        size, class_count = SAMPLE_SIZE, self.spec.class_count
        if is_frozen:
            size = min(max(_FROZEN_IMAGES_PER_CLASS * class_count, size), _MAX_FROZEN_SAMPLE_SIZE)
        images, self.target_indices = sample_indexed_images(data.target, "target", size)
        if data.support_set is not None:
            self.support = read_support_set(data.support_set, images, class_count, data.class_names)
        self.target_sample, warped = images, images[: _FROZEN_WARPED_COUNT if is_frozen else None]
        self._warped_images = perturb_images(model, warped) if images.ndim == 4 else warped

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


def _sample_source(sampler: BatchSampler) -> LabeledImages:
    # A repeated image would be its own evidence in a cross-validation.
    batch_count = min(math.ceil(_SOURCE_SAMPLE_SIZE / sampler.batch_size), sampler.steps - 1)
    batches = itertools.islice(sampler.iterate_epoch(), max(batch_count, 1))
    images, labels, *_ = map(np.concatenate, zip(*batches, strict=True))
    return LabeledImages(images, labels.ravel())
