"""The problem whose solution labels the target: a linear head on a frozen foundation model."""

import keras
import numpy as np

from keras_fact.adaptation.problem import Problem, create_problem
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.models import backbones, features, get_metadata, inspection

# Larger images cost more and gain little. The size must be a multiple of any patch's: 14 or 16.
_PRESET_SIZES = 112, 224


def create_teacher_problem(
    problem: Problem, task: Classification, foundation_model: str | keras.Model
) -> Problem:
    """Return a problem for `task.target_sample`. Without a source, the model's labels are it."""
    images = task.target_sample
    if isinstance(foundation_model, str):
        foundation_model = _load_extractor(foundation_model, task.model, images.shape[1:])
    inputs = keras.Input(images.shape[1:])
    rows = foundation_model(inputs)
    if len(getattr(rows, "shape", ())) != 2:
        raise ValueError(
            "`foundation_model` must be a preset's name, or a model from the same images as "
            f"`model` to one vector of features each. Received: a model that returns {rows}"
        )
    # A copy of the graph, so that freezing it leaves the user's `trainable` flags alone.
    extractor = keras.models.clone_model(keras.Model(inputs, rows))
    extractor.set_weights(foundation_model.get_weights())
    extractor.trainable = False
    model = keras.Sequential([keras.Input(images.shape[1:]), extractor])
    model.add(keras.layers.Dense(task.spec.class_count))
    source = task.source
    if source is None:
        source = images, task.predictor.predict(task.model, images)[0].argmax(axis=1)
    return create_problem(
        model,
        source,
        images,
        class_prior=task.class_prior,
        from_logits=True,
        seed=problem.recipe.seed,
    )


def _load_extractor(preset: str, model: keras.Model, shape: tuple[int, ...]) -> keras.Model:
    """Return the features of `preset`, for images of the `shape` and the range of `model`."""
    rescaling = get_metadata(model).preprocessing.rescaling
    is_channels_first = inspection.infer_data_format(model, (None, *shape)) == "channels_first"
    if not rescaling or is_channels_first or shape[-1] not in (1, 3):
        raise ValueError(
            "A preset as `foundation_model` needs channels-last gray or RGB images of 0–255, 0–1 "
            "or −1 to 1. For others, pass a model that preprocesses them and returns features."
        )
    size = (min(_PRESET_SIZES, key=lambda x: abs(x - np.mean(shape[:2]))),) * 2
    classifier = backbones.load_preset(preset, size, 2)
    exposed = features.expose_features(classifier)
    network = keras.Model(exposed.input, exposed.outputs[1])
    converter = backbones.get_image_converter(classifier)
    scale, offset = rescaling
    x = keras.layers.Rescaling(1 / scale, -offset / scale)(images := keras.Input(shape))
    x = keras.layers.Resizing(*size)(keras.ops.repeat(x, 3 // shape[-1], axis=-1))
    return keras.Model(images, network(converter(x) if converter else x))
