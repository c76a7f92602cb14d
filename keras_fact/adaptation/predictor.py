"""Probabilities and features from a model whose weights change between calls."""

import keras
import numpy as np

from keras_fact.backend import to_numpy
from keras_fact.models import OutputSpec, features, inference


class Predictor:
    """Runs a converted `model` with its target statistics. All calls share one traced function.

    The outputs replace the features if the model does not have one row of those per image.
    """

    def __init__(self, model: keras.Model, spec: OutputSpec) -> None:
        exposed = inference.expose_image_features(model, model.inputs[0].shape) or model
        outputs, hidden = exposed.outputs[0], exposed.outputs[-1]
        pooling = keras.layers.Lambda(features.pool_features, hidden.shape[-1:], dtype="float32")
        self._model, self.spec = keras.Model(exposed.inputs[0], [outputs, pooling(hidden)]), spec

    def predict(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `(images, classes)` probabilities and `(images, width)` features."""
        outputs, pooled = inference.predict_outputs(self._model, images)
        return to_numpy(self.spec.to_probabilities(outputs)), pooled
