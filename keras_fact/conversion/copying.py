"""A rebuilt classifier that keeps its preprocessing, its metadata and its outputs."""

import dataclasses

import keras
import numpy as np

from keras_fact.backend import Shape, keras_internals, to_numpy
from keras_fact.layers import domains
from keras_fact.models import backbones, call_classifier, metadata, output_spec, unwrap_trainer
from keras_fact.models.rebuilding import Replace, rebuild_model

# Relative to the largest output. It allows for TF32.
_FULL_PRECISION_TOLERANCE = 0.02
# Likewise, for 16-bit floats.
_HALF_PRECISION_TOLERANCE = 0.25


def rebuild_classifier(
    model: keras.Model,
    replace: Replace,
    input_class: type[keras.layers.InputLayer],
    preprocessing: metadata.PreprocessingSpec,
) -> keras.Model:
    """Apply `rebuild_model` to a classifier or `Trainer`, and attach its metadata to the result."""
    classifier = unwrap_trainer(model)
    converter = backbones.get_image_converter(classifier)
    body_class = keras.layers.InputLayer if converter else input_class
    result = rebuild_model(classifier, replace, body_class)
    result = backbones.prepend_converter(result, converter, input_class, preprocessing.image_size)
    if converter and not preprocessing.image_size:
        preprocessing = dataclasses.replace(preprocessing, image_size=converter.image_size)
    # The copy is not compiled, so it records what the loss said about the outputs.
    spec = output_spec.OutputSpec.from_model(model, is_classifier=False)
    overrides = {"preprocessing": preprocessing, "task": spec.task, "from_logits": spec.from_logits}
    metadata.set_metadata(result, metadata.get_metadata(model), **overrides)
    return result


def copy_with_metadata(model: keras.Model) -> keras.Model:
    """Return a copy of a converted model."""
    result = rebuild_model(model, input_class=metadata.ImageInput)
    metadata.set_metadata(result, metadata.get_metadata(model))
    return result


def wrap_model(model: keras.Model, shape: Shape, *layers: keras.layers.Layer) -> keras.Model:
    """Return `model` behind an input of `shape` and `layers`, with the same metadata."""
    wrapper = keras.Sequential([metadata.ImageInput(shape), *layers, model])
    metadata.set_metadata(wrapper, metadata.get_metadata(model))
    return wrapper


def check_same_outputs(
    original: keras.Model,
    result: keras.Model,
    caller: str,
    images: np.ndarray | None = None,
    slot: int = domains.TARGET_SLOT,
) -> None:
    """Raise unless `result` reproduces `original`, with the statistics in `slot`, on a batch."""
    if images is None:
        scale, offset = metadata.get_metadata(result).preprocessing.rescaling or (1 / 255, 0)
        scale = 1 if result.inputs[0].dtype == "uint8" else scale
        images = 255 * scale * output_spec.create_probe_images(result.inputs[0].shape) + offset

    def predict(model: keras.Model) -> np.ndarray:
        with keras.StatelessScope(), domains.use_scope(domains.InferenceScope(slot)):
            return to_numpy(call_classifier(model, images))

    expected, actual = predict(original), predict(result)
    is_half = any(
        "16" in layer.dtype_policy.name for layer in keras_internals.flatten_layers(original)
    )
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _FULL_PRECISION_TOLERANCE
    largest = np.abs(expected).max()
    if np.isfinite(largest) and not np.allclose(actual, expected, 0, tolerance * largest + 1e-6):
        raise ValueError(
            f"`{caller}` would change the model's outputs, of up to {largest:.3g}, by "
            f"{np.abs(actual - expected).max():.3g}. Look for a normalization that is called with "
            "`training=True`, or a layer that has a method replaced on its instance or reads "
            "another layer's weights, and give that behavior a `Layer` subclass."
        )
