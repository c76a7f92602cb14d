"""Gradient steps on rows of the target with soft labels, beside rows of any source."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fact.adaptation.augmentation_check import remove_augmentations
from keras_fact.adaptation.recipe import AugmentSource, Recipe
from keras_fact.backend import Tensor
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.data.support_set import LabeledImages
from keras_fact.models import OutputSpec, graph, inspection, precision
from keras_fact.objectives import View
from keras_fact.ops.style import select_images
from keras_fact.training.trainer import Trainer

# Adam moves each of N weights by about the learning rate, so `0.35/√N` fixes the size of a step.
_STEP_NORM, _MAX_LEARNING_RATE = 0.35, 2e-3
# A model that only sees augmented images loses accuracy on clean ones.
_CLEAN_ROW_COUNT, _ROW_PERIOD = 2, 5


class AugmentDomains(AugmentSource):
    """Augments most rows of the target strongly, and most of any source weakly."""

    needs_source, replaces_source = False, True

    def prepare_source(self, source: Tensor) -> Tensor:
        return source

    def restyle_source(self, source: Tensor, target: Tensor) -> Tensor:
        return self.augment_weakly(source)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        # Without a source, the batch's own labels are the target's.
        view = View(
            _keep_clean_rows(target, self.augment(target)), "target", labeled=source is None
        )
        if source is None:
            return [view]
        return [View(_keep_clean_rows(source, self.restyle_source(source, target)), "source"), view]


def _keep_clean_rows(clean: Tensor, augmented: Tensor) -> Tensor:
    is_clean = ops.arange(ops.shape(clean)[0]) % _ROW_PERIOD < _CLEAN_ROW_COUNT
    return select_images(is_clean, clean, augmented)


class SoftLabelTrainer:
    """Trains one copy of a network from many starts. The runs share a traced step, and no state.

    Args:
        network: A converted classifier.
        spec: What its outputs mean.
        recipe: The steps of a whole run, the batch size, and any learning rate.
        objective: Creates the views of a step.
        rate_factor: Multiplies the default learning rate.
        **normalization: The attributes that the `DomainWhitening` layers have in training.
    """

    def __init__(
        self,
        network: keras.Model,
        spec: OutputSpec,
        recipe: Recipe,
        objective: AugmentDomains,
        rate_factor: float = 1,
        **normalization: Any,
    ) -> None:
        self.model, self._spec, self._recipe = copy_with_metadata(network), spec, recipe
        self._objective, self._rate_factor = objective, rate_factor
        self._normalization = normalization
        remove_augmentations([objective.augmenter], recipe.omitted_augmentations)

    def can_train(self) -> bool:
        with self._training_scope():
            return bool(self.model.trainable_weights)

    def reset_optimizer(self, first_step: int = 0) -> None:
        """Start a run at `first_step` of the learning rate's cosine decay."""
        trainer, initial_state = self._trainer
        trainer.optimizer.set_weights(initial_state)
        trainer.optimizer.iterations.assign(first_step)

    def fit_rows(self, target: LabeledImages, source: LabeledImages | None) -> float:
        """Take one step on each batch of the rows, in order, and return the mean loss.

        The labels of `target` are soft, and those of `source` are class indices.
        """
        x, y, weights = {"target": target.images}, target.labels, target.weights
        if source:
            x |= {"source": source.images, "target_labels": y}
            x["target_weights"] = np.ones(len(y), "float32") if weights is None else weights
            y, weights = encode_labels(source.labels, self._spec), source.weights
        with self._training_scope(), precision.training_precision_scope(self.model):
            run = self._trainer[0].fit(
                x,
                y,
                self._recipe.batch_size,
                sample_weight=weights,
                shuffle=False,
                callbacks=self._recipe.create_callbacks(),
                verbose=self._recipe.verbose,
            )
        return float(run.history["loss"][-1])

    @contextlib.contextmanager
    def _training_scope(self) -> Iterator[None]:
        layers = inspection.get_whitening_layers(self.model)
        with contextlib.ExitStack() as stack:
            for name, value in self._normalization.items():
                stack.enter_context(graph.override_attribute(layers, name, value))
            yield

    @functools.cached_property
    def _trainer(self) -> tuple[Trainer, list[np.ndarray]]:
        """The trainer of all runs, and the initial state of its optimizer."""
        spec, recipe = self._spec, self._recipe

        def compute_soft_label_loss(labels: Tensor, outputs: Tensor) -> Tensor:
            log_probabilities = ops.reshape(spec.to_log_probabilities(outputs), ops.shape(labels))
            return -ops.sum(labels * log_probabilities, axis=-1)

        with self._training_scope():
            parameters = self.model.trainable_weights
            parameter_count = sum(math.prod(weight.shape) for weight in parameters)
            rate = min(_STEP_NORM / math.sqrt(parameter_count), _MAX_LEARNING_RATE)
            schedule = keras.optimizers.schedules.CosineDecay(
                recipe.learning_rate or self._rate_factor * rate, recipe.steps
            )
            trainer = Trainer(
                self.model, self._objective, from_logits=spec.from_logits, guard=False
            )
            trainer.compile(keras.optimizers.Adam(schedule), compute_soft_label_loss)
            trainer.optimizer.build(parameters)
        return trainer, [x.numpy() for x in trainer.optimizer.variables]


def encode_labels(indices: np.ndarray, spec: OutputSpec) -> np.ndarray:
    return (indices.reshape(-1, 1) == np.arange(spec.class_count)).astype("float32")
