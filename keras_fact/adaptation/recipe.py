"""One way to train any classifier with any method, so that methods can be compared."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
from keras import ops

from keras_fact import validation
from keras_fact.adaptation import checkpoints, linear_probe
from keras_fact.adaptation.augmentation_check import remove_augmentations
from keras_fact.backend import IS_TENSORFLOW, Tensor, progress
from keras_fact.conversion.convert import convert
from keras_fact.data import batching, provenance
from keras_fact.data.sampler import BatchSampler
from keras_fact.layers import RandomWarpStyle
from keras_fact.models import OutputSpec, get_metadata, inspection, precision, set_metadata
from keras_fact.objectives import Objective, View
from keras_fact.training.trainer import Trainer

_FROM_SCRATCH_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 3e-3, 1e-4


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Adam with cosine decay on a converted copy of a model, with a weakly augmented source.

    A new head on trained layers starts as a linear probe. The attributes are as in `compare`,
    `teacher_momentum` as in `Trainer`, and `omitted_augmentations` as in `remove_augmentations`.
    """

    steps: int = 1000
    batch_size: int = 32
    learning_rate: float | None = None
    from_logits: bool | None = None
    seed: int = 0
    verbose: int = 0
    teacher_momentum: float = 0.99
    omitted_augmentations: tuple[str, ...] = ()
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def __post_init__(self) -> None:
        validation.check_positive_integer("batch_size", self.batch_size)
        if self.steps != 0:
            validation.check_positive_integer("steps", self.steps)

    def train(
        self,
        model: keras.Model,
        source: Any,
        target: Any,
        method: Sequence[Objective],
        backup_dir: Path | None = None,
        *,
        support_set: Any = None,
        name: str | None = None,
    ) -> tuple[keras.Model, checkpoints.History]:
        """Return a trained copy of `model`, and its logs. With no `method`, `target` is not used.

        With `backup_dir`, an interrupted run resumes, and a finished one is only loaded.
        With a `name`, the run is a stage of its own in the log.
        """
        keras.utils.set_random_seed(self.seed)
        original, target = inspection.get_classifier(model, "compare"), target if method else None
        is_untrained = inspection.is_untrained(original)
        classifier, spec, sampler = self.convert_model(
            model, source, target, support_set=support_set
        )
        if backup_dir:
            checkpoints.validate_backup_fingerprint(
                backup_dir, self.describe(spec), original, method, source, target
            )
        if spec.has_image_classes and not is_untrained and linear_probe.find_new_head(classifier):
            linear_probe.initialize_head(
                classifier,
                self._create_sampler(model, source, None).iterate_epoch(),
                self.batch_size,
            )

        if not any(getattr(objective, "augment_source", False) for objective in method):
            method = [AugmentSource(), *method]
            remove_augmentations([method[0].augmenter], self.omitted_augmentations)
        default_rate = _FROM_SCRATCH_LEARNING_RATE if is_untrained else _FINE_TUNING_LEARNING_RATE
        trainer = self._create_trainer(classifier, method, spec, default_rate)
        trainer.build(keras.tree.flatten(sampler.empty_batch)[0].shape)
        steps_per_epoch = min(max(self.steps // 10, 10), 200, self.steps)
        state = checkpoints.ProgressCallback(self.steps, backup_dir)
        finished_steps = state.restore(trainer)
        if name and finished_steps < self.steps:
            progress.start_stage(f"Training: {name}", self.steps - finished_steps)
        with precision.training_precision_scope(classifier):
            trainer.fit(
                # On TensorFlow, a generator's batches have an unknown size, which is slower.
                batching.create_dataset(sampler).repeat()
                if IS_TENSORFLOW
                else sampler.iterate_forever(),
                steps_per_epoch=steps_per_epoch,
                epochs=math.ceil(self.steps / steps_per_epoch),
                initial_epoch=math.ceil(finished_steps / steps_per_epoch),
                callbacks=[state, *self.create_callbacks()],
                verbose=self.verbose,
            )
        return classifier, state.history

    def convert_model(
        self,
        model: keras.Model,
        source: Any,
        target: Any = None,
        whitened_layers: Sequence[str] | None = None,
        support_set: Any = None,
    ) -> tuple[keras.Model, OutputSpec, BatchSampler]:
        """Return a converted copy of `model` with metadata, its outputs' spec, and a sampler."""
        is_untrained = inspection.is_untrained(inspection.get_classifier(model, "compare"))
        spec = OutputSpec.from_model(model, self.from_logits)
        if spec.task != "regression":
            spec.check_classification("`compare`", per_pixel=True, multi_label=False)
        # Preserving an untrained model's outputs would undo its normalization.
        classifier = convert(model, None if is_untrained else source, layers=whitened_layers)
        sampler = self._create_sampler(model, source, target, support_set)
        provenance.record_training_data(
            classifier, spec.class_count, sampler.class_names, sampler.preprocessing
        )
        set_metadata(classifier, get_metadata(classifier), from_logits=spec.from_logits)
        for layer in inspection.get_whitening_layers(classifier):
            layer.synchronized = True
        return classifier, spec, sampler

    def describe(self, spec: OutputSpec) -> dict[str, Any]:
        """Return the user's settings that a checkpoint depends on."""
        settings = vars(self) | {"verbose": None, "from_logits": spec.from_logits}
        # The model and the source determine the augmentations.
        del settings["omitted_augmentations"], settings["callbacks"]
        return settings

    def create_callbacks(self) -> list[keras.callbacks.Callback]:
        return [*self.callbacks, progress.StepLogger()]

    def _create_sampler(
        self, model: keras.Model, source: Any, target: Any, support_set: Any = None
    ) -> BatchSampler:
        class_names = get_metadata(model).class_names
        sparse = OutputSpec.from_model(model, self.from_logits).task != "regression"
        return BatchSampler(
            source,
            target,
            self.batch_size,
            self.seed,
            class_names,
            sparse=sparse,
            support_set=support_set,
        )

    def _create_trainer(
        self,
        classifier: keras.Model,
        method: Sequence[Objective],
        spec: OutputSpec,
        default_learning_rate: float,
    ) -> Trainer:
        trainer = Trainer(
            classifier, method, teacher_momentum=self.teacher_momentum, from_logits=spec.from_logits
        )
        learning_rate = self.learning_rate or default_learning_rate
        schedule = keras.optimizers.schedules.CosineDecay(learning_rate, self.steps)
        metrics = ["accuracy"] if spec.has_image_classes else None
        trainer.compile(keras.optimizers.Adam(schedule), spec.create_loss(), metrics=metrics)
        return trainer


class AugmentSource(Objective):
    """Augments the source as `MEC` does, for the methods that do not. It has no penalty."""

    augment_source = supports_regression = True

    def __init__(self, augmenter: keras.layers.Layer | None = None) -> None:
        super().__init__(0, augmenter=augmenter or RandomWarpStyle(dtype="float32"), name="augment")

    def prepare_source(self, source: Tensor) -> Tensor:
        return self.augment_weakly(source)

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        return []

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        return ops.zeros((1,), "float32")

    regression_penalty = penalty
