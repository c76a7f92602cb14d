"""The validated arguments of a comparison."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_fact import validation
from keras_fact.adaptation.augmentation_check import remove_augmentations
from keras_fact.adaptation.methods import Methods, name_methods
from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.adaptation.tasks.regression import Regression, infer_spec
from keras_fact.adaptation.tasks.segmentation import Segmentation
from keras_fact.adaptation.tasks.task import Task, TaskData
from keras_fact.backend.progress import LOGGER
from keras_fact.data import classes, inputs
from keras_fact.data.support_set import read_class_prior
from keras_fact.models import get_metadata, heads, inspection
from keras_fact.objectives import Objective

# A large network is slow, and is usually pretrained, so that it needs fewer steps.
_SMALL_MODEL_STEPS, _LARGE_MODEL_STEPS = 256, 96
# A model whose quality on the source is below this has yet to learn it.
_MIN_SOURCE_QUALITY = 0.25


@dataclasses.dataclass(frozen=True)
class Problem:
    """What each candidate generator gets.

    Attributes:
        task: The converted model, the sampled data, and the ways to judge a model on them.
        model: The model from which each run with objectives starts. It is not modified.
        recipe: The settings of each run.
        methods: The objectives of each named method.
        is_trained: Whether `model` has learned the source.
        test: Labeled target images, which only fill the table's scores.
        backup_dir: A directory for checkpoints.
        foundation_model: As in `compare`, like `min_accuracy`.
    """

    task: Task
    model: keras.Model
    recipe: Recipe
    methods: Mapping[str, Sequence[Objective]]
    is_trained: bool
    test: Any
    backup_dir: Path | None
    foundation_model: str | keras.Model | None
    min_accuracy: float | None


def create_problem(
    model: keras.Model,
    source: Any,
    target: Any,
    methods: Methods = (),
    *,
    support_set: Any = None,
    class_prior: Any = None,
    steps: int | None = None,
    batch_size: int | None = None,
    test: Any = None,
    from_logits: bool | None = None,
    backup_dir: str | os.PathLike[str] | None = None,
    foundation_model: str | keras.Model | None = None,
    min_accuracy: float | None = None,
    **settings: Any,
) -> Problem:
    """Validate, convert and sample the arguments of `compare`, and train nothing.

    `source` or `target` may be `None`. The default of `steps` is that of `adapt`. `settings` go to
    `Recipe`. Only `test` is scored, even if `target` has labels.
    """
    if isinstance(target, Mapping):
        raise ValueError(
            "A comparison takes one target. Run it for each site, which may need another model."
        )
    classifier = inspection.get_classifier(model, "adapt" if source is None else "compare")
    spec = infer_spec(model, source, from_logits)
    is_new = not heads.is_trained(classifier)
    has_frozen_backbone = spec.has_image_classes and bool(heads.find_linear_head(classifier))
    if (
        target is None
        and source is not None
        and not methods
        and not (has_frozen_backbone and is_new)
    ):
        methods = ["FACT"]
    named_methods, own_objectives = name_methods(methods)
    if steps is None:
        steps = get_default_steps(classifier)
    if named_methods and source is None:
        raise ValueError("`methods` learn from the labeled source. Pass `source`, or omit them.")
    for name, value in ("foundation_model", foundation_model), ("min_accuracy", min_accuracy):
        if value is not None and (target is None or not spec.has_image_classes):
            raise ValueError(f"`{name}` needs a `target`, and one class per image. Omit it.")
    if min_accuracy is not None:
        validation.check_number("min_accuracy", min_accuracy, high=1)

    class_names: Sequence[str] | None = get_metadata(model).class_names
    if source is not None:
        class_names = class_names or inputs.get_class_names(source)
    if class_prior is not None:
        if spec.task == "regression":
            raise ValueError("A regression has no classes. Omit `class_prior`.")
        class_prior = read_class_prior(class_prior, spec.class_count, class_names)
    if test is not None:
        _check_test_set(test, class_names if spec.has_image_classes else None)
    task_class: type[Task] = Segmentation if spec.is_per_pixel else Regression
    task_class = Classification if spec.has_image_classes else task_class
    batch_size = task_class.batch_size if batch_size is None else batch_size
    recipe = Recipe(steps, batch_size, from_logits=from_logits, **settings)
    # Without the source, normalization statistics are too valuable to leave unadapted.
    needs_statistics = source is None and inspection.has_statistics(classifier)
    is_frozen = bool(has_frozen_backbone and steps and not named_methods and not needs_statistics)
    data = TaskData(source, target, support_set, class_prior, class_names)
    task = task_class(model, spec, data, recipe, is_frozen)

    is_trained = source is None or (
        not is_new and task.measure_quality(task.model, task.source_sample) > _MIN_SOURCE_QUALITY
    )
    task.is_new = not is_trained
    if not steps and (named_methods or not is_trained):
        raise ValueError("Training on the source needs `steps` of 1 or more. Received: steps=0")
    omitted = task.find_label_destroying_augmentations()
    if omitted:
        LOGGER.info("Leaving out augmentations that destroy the label: %s", ", ".join(omitted))
    remove_augmentations([x.augmenter for x in own_objectives], omitted)
    return Problem(
        task,
        task.prepare_training(model, is_trained),
        dataclasses.replace(recipe, omitted_augmentations=tuple(omitted)),
        named_methods,
        is_trained,
        test,
        None if backup_dir is None else Path(backup_dir),
        foundation_model,
        min_accuracy,
    )


def get_default_steps(classifier: keras.Model) -> int:
    """Return the length of a run that adapts a trained model."""
    return _LARGE_MODEL_STEPS if inspection.is_large(classifier) else _SMALL_MODEL_STEPS


def _check_test_set(test: Any, class_names: Sequence[str] | None) -> None:
    if not inputs.has_labels(test):
        raise ValueError("`test` needs labels. Pass `(images, labels)`, or omit it.")
    if class_names:
        classes.create_class_map({"the test set": inputs.get_class_names(test) or ()}, class_names)
