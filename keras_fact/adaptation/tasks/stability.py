"""What segmentation and regression share: without labels, the most stable candidate wins."""

import abc
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.candidate import EARLY_STATISTICS, Candidate, Candidates
from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.task import Scores, Task, TaskData
from keras_fact.conversion.convert import convert
from keras_fact.conversion.fold import fold
from keras_fact.models import OutputSpec, get_metadata, inspection, set_metadata
from keras_fact.scoring.metrics import hash_images

# What a candidate's stability must exceed the baseline's by.
_MIN_STABILITY_GAIN = 0.02
_PREFERRED_METHOD_BONUS = 0.15
# Applies once to a trained model, and once to one that is large or has no normalization.
_LEARNING_RATE_FACTOR = 0.2


def declare_task(model: keras.Model, spec: OutputSpec) -> keras.Model:
    """Return a converted copy of `model` that records `spec`."""
    converted = convert(model, layers=[])
    set_metadata(converted, get_metadata(converted), task=spec.task, from_logits=spec.from_logits)
    return converted


class StabilityTask(Task):
    """A task without one class per image.

    Attributes:
        learning_rate: The default for a new model.
        preferred_method: A candidate that the images themselves are evidence for, if any.
        scale: The factor by which the target's images are resized for the network.
    """

    restyles_source, scale = True, 1.0
    learning_rate: float
    preferred_method: str | None = None

    def __init__(
        self, model: keras.Model, spec: OutputSpec, data: TaskData, recipe: Recipe, is_frozen: bool
    ) -> None:
        super().__init__(model, spec, data, recipe, is_frozen)
        self.model = declare_task(model, spec)
        self._get_stability = functools.cache(self.measure_stability)

    def prepare_training(self, model: keras.Model, is_trained: bool) -> keras.Model:
        return self.model

    def configure_recipe(self, recipe: Recipe, is_trained: bool) -> Recipe:
        needs_lower_rate = inspection.is_large(self.model) or not inspection.has_statistics(
            self.model
        )
        rate = self.learning_rate * _LEARNING_RATE_FACTOR ** (is_trained + needs_lower_rate)
        return dataclasses.replace(recipe, learning_rate=recipe.learning_rate or rate)

    def name_backup(self, run_index: int) -> str:
        # A repeat with a support set can choose another scale.
        return f"{run_index}_{self.scale:.2f}"

    def compute_unlabeled_gains(self, candidates: Candidates) -> np.ndarray:
        baseline, *others = candidates.values()
        early = self.get_model(candidates.get(EARLY_STATISTICS, baseline))
        threshold = self._get_stability(baseline.network) + _MIN_STABILITY_GAIN

        @functools.cache
        def measure_source_quality(network: keras.Model) -> float:
            return self.measure_quality(fold(network, domain="source"), self.source_sample)

        def compute_gain(candidate: Candidate) -> float:
            model = self.get_model(candidate)
            if candidate.held_out:
                return -1
            if not self.is_prediction_distribution_valid(model, baseline.network, early):
                return -1
            gain = self._get_stability(model) - threshold
            if self.source is not None:
                # A model that has lost accuracy on the source has lost it on the target too.
                old, new = (measure_source_quality(x.network) for x in (baseline, candidate))
                gain -= max(old - new, 0)
            return gain + _PREFERRED_METHOD_BONUS * (candidate.name == self.preferred_method)

        return np.array([0, *map(compute_gain, others)])

    def describe_candidate(self, candidate: Candidate, candidates: Candidates) -> Scores:
        return {"stability": self._get_stability(self.get_model(candidate))}

    def describe_support_score(self, candidate: Candidate) -> Scores:
        return {"support_score": self.score_support_set(candidate)}

    def list_review_indices(self, candidate: Candidate) -> np.ndarray:
        labeled = set(hash_images(image for image, _ in self.list_support_examples()))
        return np.flatnonzero([x not in labeled for x in hash_images(self.iterate_target())])

    @abc.abstractmethod
    def iterate_target(self) -> Iterator[np.ndarray]:
        """Yield each image of the target."""

    @abc.abstractmethod
    def list_support_examples(self) -> list[tuple[np.ndarray, ...]]:
        """Return each image of any support set, with its label."""

    @abc.abstractmethod
    def plan_refinement(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the data and the method of a `Recipe.train` on these `rows` of the support set."""

    @abc.abstractmethod
    def measure_stability(self, model: keras.Model) -> float:
        """Return how well the target's predictions agree under a perturbation, from 0 to 1."""

    @abc.abstractmethod
    def is_prediction_distribution_valid(
        self, model: keras.Model, baseline: keras.Model, early: keras.Model
    ) -> bool:
        """Return whether `model` avoids the failure that its stability would not show.

        `early` has the target's statistics in its first layers, which says nothing of the labels.
        """
