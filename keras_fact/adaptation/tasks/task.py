"""What a comparison needs to know about a task."""

import abc
from typing import Any

import keras
import numpy as np

from keras_fact.objectives import Objective

Scores = dict[str, float]


class Task(abc.ABC):
    """The data of one call, and the ways to train and to judge a model on it.

    Attributes:
        batch_size: The default number of rows of each domain in a step.
        learning_rate: The default for a new model. A trained one gets a fifth of it.
        review_count: How many labeled target images decide the choice.
        preferred_method: A candidate that the images themselves are evidence for, if any.
        scale: The factor by which the target's images are resized for the network.
        image_count: The number of target images.
        target: The user's target.
        source: The labeled rows to train on, or `None`.
        support: The labeled target images, or `None`.
        target_sample: A batch of target images, from which to measure statistics.
    """

    batch_size: int
    learning_rate: float
    review_count: int
    preferred_method: str | None = None
    scale = 1.0
    image_count: int
    target: Any
    source: Any
    support: Any
    target_sample: np.ndarray

    def create_methods(self) -> dict[str, list[Objective]]:
        """Return the default candidates that train on the target, by name."""
        return {}

    def prepare_new_model(self, model: keras.Model) -> keras.Model:
        """Return the start of each run, for a `model` that has not learned the source."""
        return model

    def inspect_target(self, baseline: keras.Model) -> None:  # noqa: B027
        """Decide how the target is presented to the other candidates."""

    @abc.abstractmethod
    def create_target_rows(self) -> Any: ...

    @abc.abstractmethod
    def plan_refinement(self) -> dict[str, Any]:
        """Return the data and the method of a `Recipe.train` that learns the support set."""

    def finish_model(self, model: keras.Model) -> keras.Model:
        """Return a model for the target's own images, or `model` itself if nothing changes."""
        return model

    @abc.abstractmethod
    def score_model(self, model: keras.Model, data: Any, exclude_support: bool = False) -> Scores:
        """Return the columns of the table for labeled `data`, or none if no image is left."""

    @abc.abstractmethod
    def measure_quality(self, model: keras.Model, role: str) -> float:
        """Return a score of at most 1 on the "source" or the "support" set. Chance is about 0."""

    @abc.abstractmethod
    def measure_stability(self, model: keras.Model) -> float:
        """Return how well the target's predictions agree under a perturbation, from 0 to 1."""

    @abc.abstractmethod
    def is_plausible(self, model: keras.Model, baseline: keras.Model, early: keras.Model) -> bool:
        """Return whether `model` avoids the failure that its stability would not show.

        `early` has the target's statistics in its first layers, which says nothing of the labels.
        """
