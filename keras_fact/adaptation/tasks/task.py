"""What the pipeline needs to know about a task."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_fact.adaptation.candidate import Candidate, Candidates
from keras_fact.adaptation.features.discriminant import LabeledRows
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.recipe import Recipe
from keras_fact.models import ModelMetadata, OutputSpec
from keras_fact.objectives import Objective
from keras_fact.selection import AccuracyEstimate, Assumption

Scores = dict[str, float | None]


class TaskData(NamedTuple):
    """The arguments of `compare` that hold data. Each may be `None`."""

    source: Any
    target: Any
    support_set: Any
    class_prior: np.ndarray | None
    class_names: Sequence[str] | None


class Task(abc.ABC):
    """The data of one comparison, and the ways to train and to judge a model on it.

    A subclass's constructor validates and samples `data`. `is_frozen` is whether only the model's
    linear head is fitted, on cached features.

    Attributes:
        batch_size: The default number of rows of each domain in a step.
        review_count: How many labeled target images decide the choice.
        restyles_source: Whether a run on the restyled source is always a candidate, and the start
            of those that take the target's statistics.
        is_new: Whether the model had yet to learn the source.
        data: The user's own arguments.
        model: A converted copy of the user's model.
        source: The labeled rows to train on.
        source_sample: The `(images, labels)` of a sample of them.
        target: The user's target.
        target_sample: A batch of target images, from which to measure statistics.
        support: The labeled images of the support set, as `measure_quality` takes them.
        backbone: The feature extractor of a frozen model.
        source_views: Its features of the source.
    """

    batch_size, review_count, restyles_source = 32, 20, False
    is_new = False
    model: keras.Model
    source_sample: Any
    target_sample: np.ndarray
    support: Any
    backbone: FrozenBackbone | None = None
    source_views: Sequence[LabeledRows] = ()

    def __init__(
        self, model: keras.Model, spec: OutputSpec, data: TaskData, recipe: Recipe, is_frozen: bool
    ) -> None:
        self.spec, self.source, self.target = spec, data.source, data.target
        self.data, self._adjust_once = data, functools.cache(self.adjust_network)
        self.set_support(None)

    def set_support(self, support: Any) -> None:
        """Replace the labeled images, and forget the predictions for them."""
        self.support, self._predict_support_once = (
            support,
            functools.cache(self.predict_support_set),
        )

    def get_model(self, candidate: Candidate) -> keras.Model:
        """Return the model that `candidate` deploys."""
        is_baseline = candidate.assumption == Assumption.NONE
        return candidate.network if is_baseline else self._adjust_once(candidate.network)

    def count_labels(self) -> int:
        """Return the number of images in the support set."""
        return len(self.support[0])

    def get_support_predictions(self, candidate: Candidate) -> np.ndarray:
        """Return what `candidate` predicts for each label, from models that have not learned it."""
        if candidate.held_out:
            return candidate.held_out.predictions
        return self._predict_support_once(self.get_model(candidate))

    def score_examples(self, candidate: Candidate) -> np.ndarray:
        """Return a score of at most 1 for each label, from `get_support_predictions`."""
        return self.get_support_predictions(candidate)

    def score_support_set(self, candidate: Candidate) -> float:
        """Return how well `candidate` predicts the support set. Higher is better."""
        return float(self.score_examples(candidate).mean())

    def compute_support_gains(self, candidate: Candidate, baseline: Candidate) -> np.ndarray:
        """Return by how much `candidate` beats what it would replace, on each label."""
        return self.score_examples(candidate) - self.score_examples(baseline)

    def sort_support_set(self) -> np.ndarray:
        """Return the support set's rows in an order in which every k-th makes a balanced fold."""
        return np.arange(self.count_labels())

    def has_collapsed(self, candidate: Candidate) -> bool:
        """Return whether `candidate` gives almost the whole target one class, against evidence."""
        return False

    def list_learned_images(self, metadata: ModelMetadata) -> tuple[str, ...]:
        """Return `metadata.learned_images` for a model that has also learned the support set."""
        return ()

    def adjust_network(self, network: keras.Model) -> keras.Model:
        """Return a model for the target's own images, or `network` itself if nothing changes."""
        return network

    def prepare_training(self, model: keras.Model, is_trained: bool) -> keras.Model:
        """Return the start of each run with objectives, for the user's `model`."""
        return model

    def find_label_destroying_augmentations(self) -> list[str]:
        return []

    def configure_recipe(self, recipe: Recipe, is_trained: bool) -> Recipe:
        """Return `recipe` with the task's defaults."""
        return recipe

    def create_methods(self) -> dict[str, list[Objective]]:
        """Return the default candidates that train with objectives, by name."""
        return {}

    def create_target_rows(self) -> Any:
        """Return the unlabeled rows that objectives train on."""
        return self.target

    def estimate_accuracies(self, candidates: Candidates) -> dict[str, AccuracyEstimate]:
        """Return the estimates that the data allows, by the candidate's name."""
        return {}

    @abc.abstractmethod
    def name_backup(self, run_index: int) -> str:
        """Return the subdirectory of a run's checkpoints."""

    @abc.abstractmethod
    def score_model(self, model: keras.Model, data: Any, exclude_support: bool = False) -> Scores:
        """Return the table's columns for labeled `data`. They are `None` if no image is left."""

    @abc.abstractmethod
    def measure_quality(self, model: keras.Model, sample: Any) -> float:
        """Return a score of at most 1 on `(images, labels)`. Chance is about 0."""

    @abc.abstractmethod
    def compute_unlabeled_gains(self, candidates: Candidates) -> np.ndarray:
        """Return the label-free evidence for each candidate, as `choose_candidate` takes it."""

    @abc.abstractmethod
    def predict_support_set(self, model: keras.Model) -> np.ndarray:
        """Return a row for each label: its score, or what `score_examples` computes that from."""

    @abc.abstractmethod
    def describe_candidate(self, candidate: Candidate, candidates: Candidates) -> Scores:
        """Return the table's label-free columns."""

    @abc.abstractmethod
    def describe_support_score(self, candidate: Candidate) -> Scores:
        """Return the table's column for the support set."""

    @abc.abstractmethod
    def list_review_indices(self, candidate: Candidate) -> np.ndarray:
        """Return the indices of the target images to review, with similar ones adjacent.

        Those that the support set has are left out.
        """
