"""Probabilities whose confidence matches the accuracy."""

from typing import Any

import keras
import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from keras_fact.backend import keras_internals, to_numpy
from keras_fact.conversion.convert import convert
from keras_fact.data import inputs
from keras_fact.data.sampling import sample_images
from keras_fact.models import OutputSpec, get_metadata, predict_outputs, set_metadata
from keras_fact.scoring.metrics import predict_probabilities, score_model

_SAMPLE_SIZE, _CHECKED_IMAGE_COUNT = 1024, 16
_SCALED_WEIGHT_NAMES = ("kernel", "pointwise_kernel", "bias", "gamma", "beta")
_MIN_FACTOR, _MAX_FACTOR = 1 / 64, 4.0


def calibrate(model: keras.Model, data: Any, *, from_logits: bool | None = None) -> keras.Model:
    """Return a copy of `model` whose mean confidence on `data` equals its accuracy there.

    It divides the last layer's weights by one temperature, so no prediction changes, and `fold` and
    export keep the result.

    Args:
        model: A built Sequential or Functional classifier, or a `Trainer`. It is not modified.
        data: Labeled images that the model was not trained on, in any form that `data.pool` takes.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.

    Returns:
        A converted model.

    Example:

    >>> stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> model = keras.Sequential(stack)
    >>> calibrate(model, (np.random.rand(40, 4, 4, 1), np.arange(40) % 2)).output_shape
    (None, 2)
    """
    spec = OutputSpec.from_model(model, from_logits)
    spec.check_classification("`calibrate`", multi_label=False)
    if not inputs.has_labels(data):
        raise ValueError("`calibrate` needs labels. Pass `(images, labels)`, or a dataset of them.")
    score = score_model(model, data, from_logits)
    # Laplace's rule keeps a small sample without errors from making the model certain.
    accuracy = (score.correct_counts.sum() + 1) / (score.image_counts.sum() + 2)
    result, images = convert(model, layers=[]), sample_images(data, "data", _SAMPLE_SIZE)
    outputs = predict_outputs(result, images)
    logits = to_numpy(spec.to_log_probabilities(outputs)).reshape(len(images), -1)
    factor, metadata = _find_logit_factor(logits, accuracy), get_metadata(result)
    heads = [x for x in keras_internals.flatten_layers(result) if x.name == metadata.head_name]
    for weight in (x for head in heads for x in head.weights if x.name in _SCALED_WEIGHT_NAMES):
        weight.assign(factor * weight.numpy())
    actual = predict_probabilities(result, images[:_CHECKED_IMAGE_COUNT], spec)
    if not np.allclose(actual, softmax(factor * logits[: len(actual)], axis=1), atol=0.05):
        raise ValueError(
            "`calibrate` needs class scores that are linear in the last layer's weights. End the "
            "model with a `Dense`, a convolution or a normalization, and any softmax or sigmoid."
        )
    set_metadata(result, metadata, from_logits=spec.from_logits)
    return result


def _find_logit_factor(logits: np.ndarray, accuracy: float) -> float:
    """Return the inverse of the temperature at which the mean confidence is nearest `accuracy`."""

    def compute_confidence(factor: float) -> float:
        return softmax(factor * logits.astype("float64"), axis=1).max(axis=1).mean()

    goal = np.clip(accuracy, compute_confidence(_MIN_FACTOR), compute_confidence(_MAX_FACTOR))
    return brentq(lambda factor: compute_confidence(factor) - goal, _MIN_FACTOR, _MAX_FACTOR)
