"""Outputs and features of many candidates, with one trace for each architecture."""

from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.backend import to_numpy
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.models import OutputSpec, features, inference
from keras_fact.models.fingerprint import hash_architecture

_CHUNK_SIZE = 512


class Predictor:
    """Runs converted classifiers with their target statistics.

    A model that shares the layers of `backbone` takes its features from the cache. The outputs
    replace the features if a model does not have one row of those per image.
    """

    def __init__(self, spec: OutputSpec, backbone: FrozenBackbone | None = None) -> None:
        self.spec, self._backbone = spec, backbone
        # For each architecture: a copy, and a model of the same layers that also returns features.
        self._copies: dict[bytes, tuple[keras.Model, keras.Model]] = {}

    def predict(self, model: keras.Model, images: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `(images, classes)` probabilities and `(images, width)` features."""
        outputs, rows = self._run_model(model, images)
        return to_numpy(self.spec.to_probabilities(outputs)), rows

    def predict_outputs(self, model: keras.Model, images: Any) -> np.ndarray:
        """Return `model.predict(images)`, without holding all `images` in memory."""
        if self._backbone and self._backbone.is_shared_by(model):
            # The backbone reads in chunks itself.
            return self._run_model(model, images)[0]
        return inference.map_batches(lambda x: self._run_model(model, x)[0], images, _CHUNK_SIZE)

    def _run_model(self, model: keras.Model, images: Any) -> tuple[np.ndarray, np.ndarray]:
        if self._backbone and self._backbone.is_shared_by(model):
            rows = self._backbone.extract_features(images)
            return self._backbone.apply_head(model, rows), rows
        if (key := hash_architecture(model)) not in self._copies:
            copy = copy_with_metadata(model)
            exposed = inference.expose_image_features(copy, copy.inputs[0].shape) or copy
            outputs, x = exposed.outputs[0], exposed.outputs[-1]
            pooling = keras.layers.Lambda(features.pool_features, x.shape[-1:], dtype="float32")
            self._copies[key] = copy, keras.Model(exposed.inputs[0], [outputs, pooling(x)])
        copy, exposed = self._copies[key]
        copy.set_weights(model.get_weights())
        return inference.predict_outputs(exposed, images)
