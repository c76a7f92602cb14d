"""Changes to a segmentation model that need no training: its scale, and its thresholds.

A network finds structures of the size that it was trained on, and another camera often has another
magnification. Under any shift it also loses confidence, which erases a rare foreground first.
"""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from keras_fact.backend import keras_internals, to_numpy
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.data.mask_files import resize_mask
from keras_fact.data.masks import Example
from keras_fact.models import (
    ImageInput,
    OutputSpec,
    get_metadata,
    inspect_outputs,
    set_metadata,
    tiling,
)

# Scales are powers of this.
SCALE_STEP, _EXPONENTS = 2**0.5, range(-3, 3)
# A rescaled model runs on the whole image, without tiles.
_MIN_SCALED_LENGTH, _MAX_PIXEL_COUNT = 48, 2**22
# The factor by which another scale's score must exceed that of the images' own.
_MIN_SCALE_GAIN = 1.04
_BIAS_STEPS, _MIN_BIAS = 30, 0.05
_WRAPPER_NAME = "rescaled"


def list_scales(size: Sequence[int]) -> list[float]:
    def is_allowed(scale: float) -> bool:
        return (
            min(size) * scale >= _MIN_SCALED_LENGTH
            and math.prod(size) * max(scale, 1) ** 2 <= _MAX_PIXEL_COUNT
        )

    return [SCALE_STEP**x for x in _EXPONENTS if x == 0 or is_allowed(SCALE_STEP**x)]


def choose_scale(scales: Sequence[float], measure: Callable[[float], float]) -> float:
    return max(scales, key=lambda scale: measure(scale) * (_MIN_SCALE_GAIN if scale == 1 else 1))


def predict_at_scale(
    model: keras.Model, spec: OutputSpec, images: np.ndarray, scale: float
) -> np.ndarray:
    """Return the probabilities for `images` at their own size, as `model` sees them at `scale`."""
    size = images.shape[1:3]
    outputs = np.stack(
        list(tiling.predict_in_tiles(model, _resize(images, _scale_size(size, scale))))
    )
    return to_numpy(spec.to_probabilities(_resize(outputs, size)))


def rescale_example(example: Example, scale: float) -> Example:
    image, mask = example
    size = _scale_size(image.shape[:2], scale)
    resized = _resize(image[None], size)[0]
    resized = (resized.round() if image.dtype.kind in "iu" else resized).astype(image.dtype)
    return Example(resized, mask if mask is None else resize_mask(mask, size))


def rescale_model(model: keras.Model, size: Sequence[int], scale: float) -> keras.Model:
    """Return a model for images of `size` that runs `model` at `scale`, or for 1 `model` itself."""
    if scale == 1:
        return model
    inner_size = _scale_size(size, scale, tiling.find_size_multiple(model))
    images = ImageInput((*size, model.inputs[0].shape[-1]))
    before, after = (keras.layers.Resizing(*x, dtype="float32") for x in (inner_size, size))
    wrapper = keras.Sequential([images, before, model, after], name=f"{_WRAPPER_NAME}_{model.name}")
    set_metadata(wrapper, get_metadata(model))
    return wrapper


def unwrap_model(model: keras.Model, scale: float) -> tuple[keras.Model, float]:
    """Invert `rescale_model` with this `scale`. Any other model runs at a scale of 1."""
    return (
        (model.layers[1], scale)
        if scale != 1 and model.name.startswith(_WRAPPER_NAME)
        else (model, 1)
    )


def add_foreground_bias(
    model: keras.Model, spec: OutputSpec, probabilities: np.ndarray, prior: np.ndarray | None
) -> keras.Model:
    """Return a copy with `find_class_biases` in its last layer, or `model` if nothing changes."""
    biases = find_class_biases(probabilities.reshape(-1, spec.class_count)[::7], prior)
    if biases.max() < _MIN_BIAS or inspect_outputs(model, None).activation is None:
        return model
    result = copy_with_metadata(model)
    name = get_metadata(result).head_name
    layers = [x for x in keras_internals.flatten_layers(result) if x.name == name]
    for weight in (x for layer in layers for x in layer.weights if x.name in ("bias", "beta")):
        weight.assign(weight.numpy() + biases[-spec.output_count :].astype(weight.dtype))
        return result
    return model


def find_class_biases(probabilities: np.ndarray, prior: np.ndarray | None) -> np.ndarray:
    """Return what to add to each class's logit, for `(pixels, classes)` probabilities.

    The threshold that maximizes Dice is half of that Dice, so a confident model hardly changes. A
    foreground class is never lowered, and never raised past its proportion in any `prior`.
    """
    expected_dice = np.sum(probabilities**2, axis=0) / (probabilities.sum(axis=0) + 1e-12)
    thresholds = np.clip(expected_dice, 0.1, 1) / 2
    limits = np.log((1 - thresholds) / thresholds) * (np.arange(len(thresholds)) > 0)
    if prior is None:
        return limits
    biases = np.zeros_like(limits)
    for step in range(_BIAS_STEPS):
        classes = np.argmax(probabilities * np.exp(biases), axis=1)
        shares = np.bincount(classes, minlength=len(prior)) / len(classes)
        biases = np.clip(biases + 0.9**step * np.log((prior + 1e-4) / (shares + 1e-4)), 0, limits)
    return biases


def _scale_size(size: Sequence[int], scale: float, multiple: int = 1) -> tuple[int, ...]:
    return tuple(max(round(length * scale / multiple), 1) * multiple for length in size)


def _resize(images: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if images.shape[1:3] == tuple(size):
        return images
    return to_numpy(ops.image.resize(images.astype("float32"), size, data_format="channels_last"))
