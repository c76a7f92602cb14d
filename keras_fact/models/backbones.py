"""KerasHub presets, whose preprocessing is outside their graph."""

import json
from pathlib import Path

import keras
import numpy as np
from keras.layers import InputLayer, Layer

from keras_fact.models import features, inspection, rebuilding

_PREPROCESSOR_FILE = "preprocessor_config.json"
_HUB_SCHEME = "hf://"


def get_image_converter(model: keras.Model) -> Layer | None:
    """Return the layer that a KerasHub classifier applies in `fit` and `predict`, but not calls."""
    return getattr(getattr(model, "preprocessor", None), "image_converter", None)


def load_preset(preset: str, image_size: tuple[int, int], class_count: int) -> keras.Model:
    """Return a classifier with a new head, for pixels of 0–255 at `image_size`."""
    import keras_hub

    if preset.startswith(_HUB_SCHEME):
        # KerasHub reports any failure of the hub as a missing file.
        _download_file(preset, "config.json")
    try:
        model = keras_hub.models.ImageClassifier.from_preset(preset, num_classes=class_count)
    except ValueError as error:
        # KerasHub has no classifier for this backbone.
        if "DINOV2Backbone" not in str(error):
            raise
        return _load_dinov2(preset, image_size, class_count)
    # KerasHub loads Transformers checkpoints without their pixel normalization.
    converter = get_image_converter(model)
    scale, offset = (converter.scale, converter.offset) if converter else _read_rescaling(preset)
    backbone_size = model.inputs[0].shape[1:3]
    # The reader has resized already. A preset's own resizing may crop, or lack an XLA kernel.
    model.preprocessor.image_converter = keras_hub.layers.ImageConverter(
        image_size if None in backbone_size else backbone_size,
        scale,
        offset,
        crop_to_aspect_ratio=False,
    )
    return model


def freeze_transformer(model: keras.Model) -> None:
    """Leave only the head trainable, unless `model` has batch statistics, which need adapting."""
    if not inspection.has_statistics(model):
        head = features.find_head(model)
        for layer in model.layers:
            layer.trainable = layer is head


def prepend_converter(
    model: keras.Model,
    converter: Layer | None,
    input_class: type[InputLayer],
    image_size: tuple[int, int] | None,
) -> keras.Model:
    """Return `model` behind the steps of `converter`, as stock layers where possible.

    Args:
        model: A model that takes the outputs of `converter`.
        converter: A KerasHub image converter, or `None` to return `model` itself.
        input_class: The class of the new model's input layer.
        image_size: The size of the images that the new model will get, if known.
    """
    if converter is None:
        return model
    shape = (None, None, 3) if converter.image_size else model.inputs[0].shape[1:]
    x = images = input_class(shape).output
    if type(converter).call.__qualname__ != "ImageConverter.call":
        x = rebuilding.create_from_config(converter)(x)
    else:
        if converter.image_size:
            # At an unchanged size all methods are the identity, and this one has an XLA kernel.
            bilinear = {"interpolation": "bilinear", "antialias": False}
            overrides = bilinear if image_size == converter.image_size else {}
            resizing = rebuilding.create_from_config(converter.resizing, **overrides)
            resizing.supports_jit = not inspection.get_uncompilable_resizings(resizing)
            x = resizing(x)
        scale = 1.0 if converter.scale is None else converter.scale
        offset = 0.0 if converter.offset is None else converter.offset
        x = keras.layers.Rescaling(scale, offset, dtype=converter.dtype_policy)(x)
    return keras.Model(images, model(x), name=f"preprocessed_{model.name}")


def _load_dinov2(preset: str, image_size: tuple[int, int], class_count: int) -> keras.Model:
    import keras_hub

    if image_size[0] != image_size[1]:
        raise ValueError(
            "DINOv2 needs a square `image_size`, such as 224. "
            f"Received: {image_size[0]}x{image_size[1]}"
        )
    backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=(*image_size, 3))
    images = keras.Input((*image_size, 3))
    tokens = backbone({"images": keras.layers.Rescaling(*_read_rescaling(preset))(images)})
    class_token = tokens[:, 0]
    return keras.Model(images, keras.layers.Dense(class_count, name="predictions")(class_token))


def _read_rescaling(preset: str) -> tuple[list[float], list[float]]:
    """Return the scale and offset that a Transformers checkpoint applies to pixels of 0–255."""
    path = Path(preset, _PREPROCESSOR_FILE)
    if preset.startswith(_HUB_SCHEME):
        path = _download_file(preset, _PREPROCESSOR_FILE)
    config = json.loads(path.read_bytes())
    mean, std = np.array([config["image_mean"], config["image_std"]])
    return (config.get("rescale_factor", 1 / 255) / std).tolist(), (-mean / std).tolist()


def _download_file(preset: str, filename: str) -> Path:
    """Return a file of an `hf://` preset. The error for a failed download names its cause."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(preset.removeprefix(_HUB_SCHEME), filename))
    except errors.LocalEntryNotFoundError as error:
        raise ValueError(
            f"{filename} is not cached, and the Hugging Face Hub is offline or unreachable. Check "
            f"the connection, any proxy and HF_HUB_OFFLINE. Cause: {error.__cause__ or error}"
        ) from error
    except errors.GatedRepoError as error:
        raise ValueError(
            "The Hugging Face Hub restricts this model. Request access on its page, and set "
            "HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ValueError(
            "The Hugging Face Hub has no such model. Check its name, as in hf://owner/model. For "
            "a private model, set HF_TOKEN."
        ) from error
