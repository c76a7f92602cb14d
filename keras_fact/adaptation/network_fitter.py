"""Self-training in rounds: label a sample of the target, then learn that under augmentation.

All normalization statistics stay fixed, so only the pseudo-labels make assumptions about the prior.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.adaptation import checkpoints
from keras_fact.adaptation.augmentation_check import remove_augmentations
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.pseudo_labels import Labeler
from keras_fact.adaptation.recipe import AugmentSource
from keras_fact.adaptation.tasks.classification import SAMPLE_SIZE, Classification
from keras_fact.backend import Tensor
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.data.sampling import sample_images
from keras_fact.data.support_set import SUPPORT_ROW_INTERVAL, LabeledImages
from keras_fact.layers import RandomWarpStyle
from keras_fact.models import graph, inspection, precision
from keras_fact.objectives import View
from keras_fact.ops.style import select_images
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.training.trainer import Trainer

# Adam moves each of N weights by about the learning rate, so `0.35/√N` fixes the size of a step.
_STEP_NORM, _MAX_LEARNING_RATE = 0.35, 2e-3
# Keeps each round's labels near the predictions at the start, so that errors do not accumulate.
_INITIAL_PREDICTION_WEIGHT = 0.2
# More passes over a small target make the model memorize its first errors.
_MAX_PASS_COUNT, _MIN_STEPS_PER_ROUND = 32, 16
_MAX_IMAGE_COUNT, _MAX_ELEMENT_COUNT = 16_384, 2**28
# A model that only sees augmented images loses accuracy on clean ones.
_CLEAN_ROW_COUNT, _ROW_PERIOD = 2, 5
# The settings that the fingerprint of a run without a source has, in its order.
_RECORDED_SETTINGS = ("steps", "batch_size", "learning_rate", "seed", "verbose", "from_logits")


class NetworkFitter:
    """Self-trains copies of `baseline`. Its runs share one traced step, and no other state."""

    def __init__(self, problem: Problem, task: Classification, baseline: keras.Model) -> None:
        self._problem, self._task, self._recipe = problem, task, problem.recipe
        self._model, self._steps = copy_with_metadata(baseline), problem.recipe.steps
        if (image_count := len(task.target_sample)) < SAMPLE_SIZE:
            max_steps = math.ceil(_MAX_PASS_COUNT * image_count / self._recipe.batch_size)
            self._steps = min(self._steps, max_steps)
        self._source_batches = None if task.source is None else task.sampler.iterate_forever()

    def can_train(self) -> bool:
        with self._freeze_normalization():
            return bool(self._model.trainable_weights)

    def fit_to_labels(
        self, start: keras.Model, labeler: Labeler, use_support_set: bool = False
    ) -> tuple[keras.Model, History]:
        """Return a trained copy of `start`, and each round's step and loss.

        With the support set, `start` is already self-trained, so only the second half runs.
        """
        self._model.set_weights(start.get_weights())
        support = self._task.support if use_support_set else None
        directory = None if support else self._backup_dir
        directory = directory and directory / labeler.assumption.name.lower()
        train = functools.partial(self._train, labeler, support)
        history = checkpoints.train_once(self._model, train, directory)
        return copy_with_metadata(self._model), history

    @functools.cached_property
    def _backup_dir(self) -> Path | None:
        """The parent of the runs' checkpoints, after a check that they are of this problem."""
        task, directory = self._task, self._problem.backup_dir
        if directory is None:
            return None
        settings = self._recipe.describe(task.spec)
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

    def _train(self, labeler: Labeler, support: LabeledImages | None) -> History:
        recipe, rng = self._recipe, np.random.default_rng(self._recipe.seed)
        if recipe.verbose:
            print(f"\nSelf-training: {labeler.assumption}", flush=True)
        chunks = self._sample_chunks(support)
        initial = [self._task.predictor.predict(self._model, images)[0] for images in chunks]
        steps_to_run = range(first_step := self._steps // 2 if support else 0, self._steps)
        steps_per_round = max(len(chunks[0]) / recipe.batch_size, _MIN_STEPS_PER_ROUND)
        round_count = math.ceil(len(steps_to_run) / steps_per_round)
        history: History = {"step": [], "loss": []}
        trainer, initial_state = self._trainer
        trainer.optimizer.set_weights(initial_state)
        trainer.optimizer.iterations.assign(first_step)
        for index, steps in enumerate(np.array_split(steps_to_run, round_count)):
            images = chunks[index % len(chunks)]
            labels = self._label(images, initial[index % len(chunks)], labeler, support)
            support_count = len(support.labels) if support else 0
            rows = _draw_rows(len(images), support_count, len(steps) * recipe.batch_size, rng)
            with self._freeze_normalization(), precision.training_precision_scope(self._model):
                run = trainer.fit(
                    **self._pack_rows(images[rows], labels[rows]),
                    batch_size=recipe.batch_size,
                    shuffle=False,
                    verbose=recipe.verbose,
                )
            history["step"].append(float(steps[-1] + 1))
            history["loss"].append(float(run.history["loss"][-1]))
        return history

    def _sample_chunks(self, support: LabeledImages | None) -> list[np.ndarray]:
        """Return the images to train on, in chunks for one round that end with any `support`."""
        images = self._task.target_sample
        count = min(self._steps * self._recipe.batch_size, _MAX_ELEMENT_COUNT // images[0].size)
        if len(images) == SAMPLE_SIZE < count:
            images = sample_images(self._task.target, "target", min(count, _MAX_IMAGE_COUNT))
        chunks = np.array_split(images, math.ceil(len(images) / SAMPLE_SIZE))
        return [np.concatenate([chunk, support.images]) for chunk in chunks] if support else chunks

    @contextlib.contextmanager
    def _freeze_normalization(self) -> Iterator[None]:
        layers = inspection.get_whitening_layers(self._model)
        with (
            graph.override_attribute(layers, "trainable", False),
            graph.override_attribute(layers, "adapt_when_frozen", False),
        ):
            yield

    def _label(
        self,
        images: np.ndarray,
        initial: np.ndarray,
        labeler: Labeler,
        support: LabeledImages | None,
    ) -> np.ndarray:
        """Return soft labels for `images`, the last of which are those of `support`."""
        probabilities, features = self._task.predictor.predict(self._model, images)
        probabilities += _INITIAL_PREDICTION_WEIGHT * (initial - probabilities)
        known = self._encode_labels(support.labels if support else np.empty(0))
        start = len(images) - len(known)
        probabilities = np.concatenate([probabilities[:start], known])
        labels = labeler.create_labels(probabilities, find_neighbors(features))
        return np.concatenate([labels[:start], known])

    def _pack_rows(self, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Return the data of one round, as arguments of `fit`."""
        if self._source_batches is None:
            return {"x": {"target": images}, "y": labels}
        batches = itertools.islice(self._source_batches, len(images) // self._recipe.batch_size)
        source, indices, *weights = map(np.concatenate, zip(*batches, strict=True))
        x = {"source": source, "target": images, "target_labels": labels}
        x["target_weights"] = np.ones(len(images), "float32")
        return {
            "x": x,
            "y": self._encode_labels(indices),
            "sample_weight": next(iter(weights), None),
        }

    def _encode_labels(self, indices: np.ndarray) -> np.ndarray:
        return (indices.reshape(-1, 1) == np.arange(self._task.spec.class_count)).astype("float32")

    @functools.cached_property
    def _trainer(self) -> tuple[Trainer, list[np.ndarray]]:
        """The trainer of all runs, and the initial state of its optimizer."""
        with self._freeze_normalization():
            trainer = self._create_trainer()
        return trainer, [x.numpy() for x in trainer.optimizer.variables]

    def _create_trainer(self) -> Trainer:
        spec, parameters = self._task.spec, self._model.trainable_weights

        def compute_soft_label_loss(labels: Tensor, outputs: Tensor) -> Tensor:
            log_probabilities = ops.reshape(spec.to_log_probabilities(outputs), ops.shape(labels))
            return -ops.sum(labels * log_probabilities, axis=-1)

        parameter_count = sum(math.prod(weight.shape) for weight in parameters)
        default_rate = min(_STEP_NORM / math.sqrt(parameter_count), _MAX_LEARNING_RATE)
        learning_rate = keras.optimizers.schedules.CosineDecay(
            self._recipe.learning_rate or default_rate, self._steps
        )
        augmenter = RandomWarpStyle(dtype="float32")
        remove_augmentations([augmenter], self._recipe.omitted_augmentations)
        objectives = [_AugmentDomains(augmenter)]
        trainer = Trainer(self._model, objectives, from_logits=spec.from_logits, guard=False)
        trainer.compile(keras.optimizers.Adam(learning_rate), compute_soft_label_loss)
        trainer.optimizer.build(parameters)
        return trainer


def _draw_rows(
    image_count: int, support_count: int, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return shuffled indices of images, of which the last `support_count` are oversampled."""
    rows = np.resize(rng.permutation(image_count), row_count)
    if support_count:
        replaced = rows[::SUPPORT_ROW_INTERVAL]
        replaced[:] = rng.integers(image_count - support_count, image_count, len(replaced))
    return rows


class _AugmentDomains(AugmentSource):
    """Augments most rows of the target strongly, and most of any source weakly."""

    needs_source = False

    def prepare_source(self, source: Tensor) -> Tensor:
        return source if source is None else _keep_clean_rows(source, self.augment_weakly(source))

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        # Without a source, the batch's own labels are the target's.
        view = View(
            _keep_clean_rows(target, self.augment(target)), "target", labeled=source is None
        )
        return [view] if source is None else [View(source, "source"), view]


def _keep_clean_rows(clean: Tensor, augmented: Tensor) -> Tensor:
    is_clean = ops.arange(ops.shape(clean)[0]) % _ROW_PERIOD < _CLEAN_ROW_COUNT
    return select_images(is_clean, clean, augmented)
