"""Self-training in rounds: label a sample of the target, then learn that under augmentation.

All normalization statistics stay fixed, so only the pseudo-labels make assumptions about the prior.
"""

import dataclasses
import functools
import math
from pathlib import Path

import keras
import numpy as np

from keras_fact.adaptation import checkpoints
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.pseudo_labels import Labeler
from keras_fact.adaptation.soft_label_trainer import AugmentDomains, SoftLabelTrainer
from keras_fact.adaptation.tasks.classification import SAMPLE_SIZE, Classification, take_rows
from keras_fact.backend import progress
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.data.sampling import sample_images
from keras_fact.data.support_set import LabeledImages
from keras_fact.models import inspection
from keras_fact.scoring.neighbors import find_neighbors

# Keeps each round's labels near the predictions at the start, so that errors do not accumulate.
_INITIAL_PREDICTION_WEIGHT = 0.2
# More passes over a small target make the model memorize its first errors.
_MAX_PASS_COUNT, _MIN_STEPS_PER_ROUND = 32, 16
_MAX_IMAGE_COUNT, _MAX_ELEMENT_COUNT = 16_384, 2**28
# The settings that the fingerprint of a run without a source has, in its order.
_RECORDED_SETTINGS = ("steps", "batch_size", "learning_rate", "seed", "verbose", "from_logits")


class NetworkFitter:
    """Self-trains copies of `baseline`."""

    def __init__(self, problem: Problem, task: Classification, baseline: keras.Model) -> None:
        self._problem, self._task, recipe = problem, task, problem.recipe
        if (image_count := len(task.target_sample)) < SAMPLE_SIZE:
            max_steps = math.ceil(_MAX_PASS_COUNT * image_count / recipe.batch_size)
            recipe = dataclasses.replace(recipe, steps=min(recipe.steps, max_steps))
        self._recipe = recipe
        self.trainer = SoftLabelTrainer(
            baseline, task.spec, recipe, AugmentDomains(), trainable=False, adapt_when_frozen=False
        )
        self._source_batches = None if task.source is None else task.sampler.iterate_forever()

    def fit_to_labels(self, start: keras.Model, labeler: Labeler) -> tuple[keras.Model, History]:
        """Return a trained copy of `start`, and each round's step and loss."""
        (model := self.trainer.model).set_weights(start.get_weights())
        directory = self._backup_dir and self._backup_dir / labeler.assumption.name.lower()
        history = checkpoints.train_once(model, functools.partial(self._train, labeler), directory)
        return copy_with_metadata(model), history

    @functools.cached_property
    def _backup_dir(self) -> Path | None:
        """The parent of the runs' checkpoints, after a check that they are of this problem."""
        task, directory = self._task, self._problem.backup_dir
        if directory is None:
            return None
        settings = self._problem.recipe.describe(task.spec)
        if task.source is None:
            settings = {name: settings[name] for name in _RECORDED_SETTINGS}
        else:
            directory /= "candidates"
        settings["class_prior"] = str(task.class_prior)
        model = inspection.unwrap_trainer(self._problem.model)
        checkpoints.validate_backup_fingerprint(
            directory, settings, model, [], task.source, task.target
        )
        return directory

    def _train(self, labeler: Labeler) -> History:
        recipe, rng = self._recipe, np.random.default_rng(self._recipe.seed)
        progress.start_stage(f"Training: self-training, {labeler.assumption}", recipe.steps)
        predict = functools.partial(self._task.predictor.predict, self.trainer.model)
        chunks = self._sample_chunks()
        initial = [predict(images)[0] for images in chunks]
        steps_per_round = max(len(chunks[0]) / recipe.batch_size, _MIN_STEPS_PER_ROUND)
        rounds = np.array_split(range(recipe.steps), math.ceil(recipe.steps / steps_per_round))
        history: History = {"step": [], "loss": []}
        self.trainer.reset_optimizer()
        for index, steps in enumerate(rounds):
            probabilities, features = predict(images := chunks[index % len(chunks)])
            first = initial[index % len(chunks)]
            probabilities += _INITIAL_PREDICTION_WEIGHT * (first - probabilities)
            labels = labeler.create_labels(probabilities, find_neighbors(features))
            rows = np.resize(rng.permutation(len(images)), len(steps) * recipe.batch_size)
            source = take_rows(self._source_batches, len(steps)) if self._source_batches else None
            loss = self.trainer.fit_rows(LabeledImages(images[rows], labels[rows]), source)
            history["step"].append(float(steps[-1] + 1))
            history["loss"].append(loss)
        return history

    def _sample_chunks(self) -> list[np.ndarray]:
        """Return the images to train on, in chunks for one round."""
        images, recipe = self._task.target_sample, self._recipe
        count = min(recipe.steps * recipe.batch_size, _MAX_ELEMENT_COUNT // images[0].size)
        if len(images) == SAMPLE_SIZE < count:
            images = sample_images(self._task.target, "target", min(count, _MAX_IMAGE_COUNT))
        return np.array_split(images, math.ceil(len(images) / SAMPLE_SIZE))
