"""A SavedModel with signatures for tensors and for image files."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_fact import validation
from keras_fact.backend import IS_TENSORFLOW, Shape, Tensor, to_full_precision
from keras_fact.data.classes import check_same_order
from keras_fact.models import (
    OutputSpec,
    PreprocessingSpec,
    backbones,
    call_classifier,
    create_probe_images,
    get_input_shape,
    get_metadata,
    inspection,
    precision,
    tiling,
    value_range,
)

# A graph holds at most 2 GB.
_MAX_CONSTANT_COUNT = 2**27
# Export copies each constant many times, and a matrix product gains little from one.
_MAX_CONSTANT_MATRIX_SIZE = 2**16
_MIN_CONVOLUTION_RANK = 4
_SCALE_ADVICE = (
    "Pass `scale` and `offset`, which map pixels of 0–255 to the model's inputs: `scale=1 / 255` "
    "for 0 to 1, or `scale=1 / 127.5, offset=-1` for −1 to 1."
)


def export_for_serving(
    model: keras.Model,
    path: str | os.PathLike[str],
    class_names: Any = None,
    *,
    from_logits: bool | None = None,
    scale: float | Sequence[float] | None = None,
    offset: float | Sequence[float] = 0.0,
    antialias: bool | None = None,
    bit_depth: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write a float32 SavedModel for TensorFlow Serving, with three signatures.

    `serving_default`, also named `serve`, maps float `images` to the model's outputs.
    `serve_encoded` maps `files`, a batch of JPEG, PNG or WebP bytes, to `probabilities` and
    `class_names`, both of shape `(batch, classes)`, or for a regression to `values`. It decodes and
    resizes them as the model's training images were.
    One bad file fails its whole request. `serve_encoded_with_errors` serves the other files, and
    adds `errors`: a message for each bad one, whose probabilities are 0.

    For a segmentation, `probabilities` have each pixel's axes too, and `masks` are their classes.
    If the images keep their own sizes, a request's files must share one, and there is no
    `serve_encoded_with_errors`.

    Args:
        model: A built, channels-last model, folded or not, or a `Trainer` for its student.
        path: The directory to write. It appears complete or not at all.
        class_names: One name for each class, or two for a single sigmoid output; or a dict between
            names and indices. By default, those stored in the model, or else numbers.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.
        scale: The factor from pixels of 0–255 to the model's inputs, or one for each channel. By
            default it follows the range of the training images.
        offset: What is added after `scale`.
        antialias: Whether resizing applies a low-pass filter. By default, as in training.
        bit_depth: The significant bits of 16-bit files. By default, as in training.
        overwrite: Whether a SavedModel at `path` may be replaced.

    Returns:
        `None`.

    Example:

    >>> stack = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> model = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    >>> export_for_serving(model, "serving/1", ["cat", "dog"])
    """
    if not IS_TENSORFLOW:
        raise ValueError(
            "`export_for_serving` needs the TensorFlow backend. Save the model as a `.keras` file, "
            "and export it in a process with KERAS_BACKEND=tensorflow."
        )
    import tensorflow as tf

    from keras_fact.serving.decoding import trace_decoder
    from keras_fact.serving.invalid_files import map_ignoring_errors, mask_invalid_rows

    path = Path(path)
    is_occupied = path.is_file() or any(path.glob("*"))
    if is_occupied and not (overwrite and (path / "saved_model.pb").exists()):
        raise FileExistsError(
            f"{path} is not empty. Choose a new directory or, to replace a SavedModel, pass "
            "`overwrite=True`."
        )
    inspection.check_site_selected(model)
    classifier = inspection.unwrap_trainer(model)
    output_spec, names = _describe_outputs(model, class_names, from_logits)
    shape, spec = _describe_inputs(model, antialias, bit_depth)
    if scale is None:
        scale, inferred_offset = _infer_rescaling(classifier, spec, shape)
        offset = np.add(offset, inferred_offset).tolist()

    archive = keras.export.ExportArchive()
    weights = [
        x
        for x in classifier.weights
        if len(x.shape) >= _MIN_CONVOLUTION_RANK or np.prod(x.shape) <= _MAX_CONSTANT_MATRIX_SIZE
    ]
    if sum(np.prod(weight.shape) for weight in weights) > _MAX_CONSTANT_COUNT:
        weights = []
    # Constant kernels are laid out once, when the model loads. With variables, oneDNN in
    # TensorFlow 2.22 also runs a batch of one image on a reference kernel, 100 times slower.
    constants = [(weight, weight.numpy()) for weight in weights]
    images_spec = tf.TensorSpec((None, *shape), name="images")

    @tf.function(input_signature=[images_spec], autograph=False)
    def serve(images: Tensor) -> Tensor:
        with keras.StatelessScope(constants), precision.full_precision_scope(classifier):
            return to_full_precision(call_classifier(classifier, images))

    def predict(images: Tensor) -> Tensor:
        if not (output_spec.is_per_pixel and None in shape):
            return serve(images)
        size, multiple = tf.shape(images)[1:3], tiling.find_size_multiple(classifier)
        for axis in 1, 2:
            # The mirrored indices of `numpy.pad`, which `tf.pad` refuses for a tiny image.
            length = size[axis - 1]
            indices = tf.range(length + -length % multiple) % (2 * length)
            images = tf.gather(images, tf.minimum(indices, 2 * length - 1 - indices), axis=axis)
        return serve(images)[:, : size[0], : size[1]]

    # Images of different sizes cannot share a batch, so each is then classified as it is decoded.
    row_spec = tf.TensorSpec((*spec.image_size, shape[2]) if spec.image_size else output_spec.shape)

    @tf.function(input_signature=[tf.TensorSpec((), tf.string)], autograph=False)
    def decode(file: Tensor) -> Tensor:
        image = trace_decoder(spec, shape[2] or 3)(file) * scale + offset
        return image if spec.image_size else predict(image[None])[0]

    def describe_rows(rows: Tensor) -> dict[str, Tensor]:
        outputs = predict(rows) if spec.image_size else rows
        if output_spec.task == "regression":
            return {"values": outputs}
        result = {
            "probabilities": output_spec.to_probabilities(outputs),
            "class_names": tf.tile([names], (tf.shape(rows)[0], 1)),
        }
        if output_spec.is_per_pixel and output_spec.task != "multi_label":
            result["masks"] = tf.argmax(result["probabilities"], -1, tf.int32)
        return result

    def serve_encoded(files: Tensor) -> dict[str, Tensor]:
        return describe_rows(tf.map_fn(decode, files, fn_output_signature=row_spec))

    def serve_encoded_with_errors(files: Tensor) -> dict[str, Tensor]:
        rows, is_valid = map_ignoring_errors(decode, files, row_spec)
        return mask_invalid_rows(describe_rows(rows), is_valid)

    archive.add_endpoint("serve", serve, [images_spec])
    has_one_shape = row_spec.shape.is_fully_defined()
    for endpoint in [serve_encoded, serve_encoded_with_errors][: 1 + has_one_shape]:
        archive.add_endpoint(
            endpoint.__name__, endpoint, [tf.TensorSpec((None,), tf.string, "files")]
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished") as staging:
        archive.write_out(os.path.join(staging, "new"), verbose=False)
        if path.exists():
            shutil.move(path, Path(staging, "old"))
        Path(staging, "new").rename(path)


def _describe_outputs(
    model: keras.Model, class_names: Any, from_logits: bool | None
) -> tuple[OutputSpec, list[str]]:
    stored, names = get_metadata(model).class_names, validation.check_class_names(class_names)
    spec = OutputSpec.from_model(model, from_logits, is_classifier=bool(names or stored))
    if spec.task != "regression" or names:
        spec.check_classification("`export_for_serving`", per_pixel=True)
    check_same_order(stored, names or (), "`class_names`")
    names = names or list(stored or map(str, range(spec.class_count)))
    if len(names) != spec.class_count:
        raise ValueError(
            f"The model has {spec.class_count} classes, but `class_names` has {len(names)}."
        )
    return spec, names


def _describe_inputs(
    model: keras.Model, antialias: bool | None, bit_depth: int | None
) -> tuple[Shape, PreprocessingSpec]:
    """Return the shape of one input, and the preprocessing that produces it."""
    shape, spec = get_input_shape(model)[1:], get_metadata(model).preprocessing
    if len(shape) != 3 or shape[2] not in (1, 3, 4):
        raise ValueError(
            "Image files decode to `(height, width, 1, 3 or 4)`, but the model takes "
            f"{shape}. Put a `Permute` or `Reshape` layer in front of it."
        )
    converter = backbones.get_image_converter(inspection.unwrap_trainer(model))
    size = spec.image_size or (converter and converter.image_size) if None in shape else shape[:2]
    overrides: dict[str, Any] = {"image_size": size, "bit_depth": bit_depth or spec.bit_depth}
    overrides["antialias"] = spec.antialias if antialias is None else antialias
    return shape, dataclasses.replace(spec, **overrides)


def _infer_rescaling(
    model: keras.Model, spec: PreprocessingSpec, shape: Shape
) -> tuple[float, ...]:
    if spec.rescaling == ():
        raise ValueError(f"The model was not trained on pixels of 0–255. {_SCALE_ADVICE}")
    if spec.rescaling is None:
        value_range.check_model_range(
            model, 255 * create_probe_images((None, *shape)), _SCALE_ADVICE
        )
    return spec.rescaling or value_range.NO_RESCALING
