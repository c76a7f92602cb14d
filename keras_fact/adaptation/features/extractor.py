"""A classifier as a frozen feature extractor, followed by a linear head."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.features.cache import FeatureCache, hash_arrays
from keras_fact.adaptation.features.discriminant import Head
from keras_fact.backend import keras_internals, progress, to_numpy
from keras_fact.models import (
    ImageInput,
    OutputSpec,
    create_probe_images,
    features,
    find_linear_head,
    get_metadata,
    inference,
    inspection,
    rebuilding,
    set_metadata,
)
from keras_fact.models.fingerprint import hash_architecture

_CHUNK_SIZE = 64
_MIN_COMPILED_SIZE, _COMPILED_BATCH_SIZE = 2**22, 8


class FrozenBackbone:
    """Computes the inputs of `model`'s linear head, through the cache.

    Args:
        model: A converted classifier in which `find_linear_head` finds a head.
        spec: What its outputs mean.
        image_shape: The shape of one image.
    """

    def __init__(self, model: keras.Model, spec: OutputSpec, image_shape: tuple[int, ...]) -> None:
        self.model, self.spec = model, spec
        self._sharing_models = {model}
        self._head = _get_head_layer(model)
        exposed = features.expose_layer_inputs(model, self._head)
        self._extractor = keras.Model(exposed.inputs[0], exposed.outputs[1])
        # On a CPU, XLA speeds a transformer up by a sixth, and slows convolutions down.
        is_transformer = model.count_params() > _MIN_COMPILED_SIZE and (
            sum(len(x.shape) == 4 for x in model.weights) <= 1
        )
        layers = keras_internals.flatten_layers(model)
        self._is_compiled = is_transformer and all(x.supports_jit for x in layers)
        self._is_compiled &= not inspection.get_uncompilable_resizings(model)
        if self._is_compiled:
            self._extractor.jit_compile = True
        probes = create_probe_images((2, *image_shape))
        # One probe is in 0–1 and one in 0–255, because a model may saturate on either range.
        probes[1] *= 255
        head_ids = {id(x) for x in self._head.weights}
        probe_features = self._extractor(probes.astype(model.inputs[0].dtype), training=False)
        weights_key = hash_arrays(x.numpy() for x in model.weights if id(x) not in head_ids)
        self._cache = FeatureCache(
            hash_architecture(self._extractor) + weights_key, to_numpy(probe_features)
        )

    def extract_features(self, images: Any, title: str | None = None) -> np.ndarray:
        """Return `(images, width)` for an array or a `DiskArray`. `title` names the progress."""
        if title:
            progress.start_stage(f"Features of {title}", len(images))
        chunks = []
        for start in range(0, len(images), _CHUNK_SIZE):
            chunks.append(self._extract_chunk(images[start : start + _CHUNK_SIZE]))
            progress.advance_stage(len(chunks[-1]) if title else 0)
        return np.concatenate(chunks)

    def extract_view(
        self, images: np.ndarray, create_view: Callable[[np.ndarray], np.ndarray], title: str
    ) -> np.ndarray:
        """Return the features of `create_view(images)`, which is only computed on a cache miss."""
        # Its result for two images identifies the function.
        key = hash_arrays([images, create_view(images[:2])])
        (rows,) = self._cache.load([key])
        if rows is None:
            rows = self.extract_features(create_view(images), title)
            self._cache.store([key], rows.reshape(1, -1))
        return rows.reshape(len(images), -1)

    def is_shared_by(self, model: keras.Model) -> bool:
        """Return whether `model` is `self.model`, or a result of `create_model`."""
        return model in self._sharing_models

    def apply_head(self, model: keras.Model, rows: np.ndarray) -> np.ndarray:
        """Return the outputs of a model that shares this backbone, from the features `rows`."""
        head = get_head(model)
        compute = head.compute_logits if self.spec.from_logits else head.compute_probabilities
        return compute(rows).astype("float32")

    def create_model(self, head: Head) -> keras.Model:
        """Return a classifier with `head`, which shares all other layers with `self.model`."""
        layer, old_input = rebuilding.create_from_config(self._head), self.model.inputs[0]
        images = ImageInput(batch_shape=old_input.shape, dtype=old_input.dtype).output
        model = rebuilding.replace_layer(self.model, self._head, layer, images)
        layer.set_weights(head)
        set_metadata(model, get_metadata(self.model))
        self._sharing_models.add(model)
        return model

    def _compute_features(self, images: np.ndarray) -> np.ndarray:
        if not self._is_compiled:
            return inference.predict_outputs(self._extractor, images)
        # XLA compiles each batch size anew, so the last batch is filled with repeats.
        rows = np.resize(np.arange(len(images)), len(images) + -len(images) % _COMPILED_BATCH_SIZE)
        outputs = inference.predict_outputs(self._extractor, images[rows], _COMPILED_BATCH_SIZE)
        return outputs[: len(images)]

    def _extract_chunk(self, images: np.ndarray) -> np.ndarray:
        keys = [hash_arrays([_to_smallest_dtype(image)]) for image in images]
        rows: list[Any] = self._cache.load(keys)
        if missing := [index for index, row in enumerate(rows) if row is None]:
            computed = self._compute_features(images[missing])
            if not np.isfinite(computed).all():
                raise ValueError(
                    "The backbone gives NaN or infinite features. Check that the images are finite "
                    "and in the range that the model takes."
                )
            self._cache.store([keys[index] for index in missing], computed)
            for index, row in zip(missing, computed, strict=True):
                rows[index] = row
        return np.stack(rows)


def get_head(model: keras.Model) -> Head:
    return Head(*_get_head_layer(model).get_weights())


def _get_head_layer(model: keras.Model) -> keras.layers.Dense:
    head = find_linear_head(model)
    assert head is not None
    return head


def _to_smallest_dtype(image: np.ndarray) -> np.ndarray:
    """Return whole pixels as uint8, so that an image has one key however it was read."""
    with np.errstate(invalid="ignore"):
        pixels = image.astype("uint8", copy=False)
    return pixels if pixels is image or np.array_equal(pixels, image) else image
