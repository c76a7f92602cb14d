"""The preprocessing and the class names of a model, stored in the model itself."""

import base64
import dataclasses
import json
import zlib
from typing import Any, Self

import keras

from keras_fact.backend.keras_internals import get_producer_node
from keras_fact.models import graph, inspection

RESIZE_MODES = ("squash", "crop")
# What follows this in a model's name is its encoded metadata.
_NAME_SEPARATOR = ".keras_fact."


@dataclasses.dataclass(frozen=True)
class PreprocessingSpec:
    """How an image file becomes a model's input. Readers and the served signature follow it.

    Attributes:
        image_size: `(height, width)`, or `None` for no resizing.
        resize_mode: `"squash"` resizes the whole image; `"crop"` its largest centered region of
            the same aspect ratio as `image_size`.
        antialias: Whether resizing applies a low-pass filter.
        bit_depth: The significant bits of files with 16 bits per channel, if there were any.
        rescaling: `(scale, offset)` from pixels of 0–255 to the model's inputs. It is `None` if no
            training image was inspected, and `()` if the images had no standard range.
    """

    image_size: tuple[int, int] | None = None
    resize_mode: str = "squash"
    antialias: bool = True
    bit_depth: int | None = None
    rescaling: tuple[float, ...] | None = None

    def merge(self, newer: Self) -> Self:
        """Return this spec, updated with all that is known about the `newer` images."""
        base = newer if newer.image_size else self
        return dataclasses.replace(
            base,
            bit_depth=newer.bit_depth or self.bit_depth,
            rescaling=self.rescaling if newer.rescaling is None else newer.rescaling,
        )


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """The facts about a model that its layers do not contain.

    Attributes:
        preprocessing: How image files become its inputs.
        class_names: The name of each class, in output order.
        task: As in `OutputSpec`, from the loss of the model that this one is a copy of.
        from_logits: Likewise.
        head_name: The last layer with weights, to which the three attributes above refer.
        learned_images: The hashes of the target images whose labels it has learned.
    """

    preprocessing: PreprocessingSpec = dataclasses.field(default_factory=PreprocessingSpec)
    class_names: tuple[str, ...] | None = None
    task: str | None = None
    from_logits: bool | None = None
    head_name: str | None = None
    learned_images: tuple[str, ...] = ()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        def restore_tuples(values: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(x) if isinstance(x, list) else x for key, x in values.items()}

        preprocessing: Any = PreprocessingSpec(**restore_tuples(config["preprocessing"]))
        values = restore_tuples(config) | {"preprocessing": preprocessing}
        values.pop("unknown_threshold", None)  # Format version 2 has this field.
        return cls(**values)


@keras.saving.register_keras_serializable(package="keras_fact")
class ImageInput(keras.layers.InputLayer):
    """An input layer that saves its model's metadata. It does not change `model.layers` indices."""

    def __init__(self, *args: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.keras_fact_metadata = ModelMetadata.from_config(metadata) if metadata else None

    def get_config(self) -> dict[str, Any]:
        metadata = self.keras_fact_metadata
        return super().get_config() | {"metadata": metadata and dataclasses.asdict(metadata)}


def get_metadata(model: keras.Model) -> ModelMetadata:
    """Return the metadata of a classifier, or of a `Trainer`'s classifier."""
    model = inspection.unwrap_trainer(model)
    metadata = getattr(_get_owner(model), "keras_fact_metadata", None) or _decode_name(model.name)
    # A model with another head can share this input layer.
    is_current = metadata.head_name == _get_head_name(model)
    return metadata if is_current else ModelMetadata(metadata.preprocessing)


def set_metadata(model: keras.Model, metadata: ModelMetadata, **overrides: Any) -> None:
    """Attach `metadata` to `model`. A `.keras` file keeps it if the input is an `ImageInput`."""
    overrides["head_name"] = _get_head_name(model)
    _get_owner(model).keras_fact_metadata = dataclasses.replace(metadata, **overrides)


def store_metadata_in_name(model: keras.Model) -> None:
    """Append the metadata to `model.name`, so that a file of stock layers keeps it.

    No other field that Keras saves can hold free text without a custom class. The learned
    images are left out, because each operation of an export repeats the name.
    """
    text = json.dumps(dataclasses.asdict(get_metadata(model)) | {"learned_images": ()})
    # TensorFlow refuses the padding character in the name of a scope.
    encoded = base64.urlsafe_b64encode(zlib.compress(text.encode())).decode().rstrip("=")
    model.name = model.name.partition(_NAME_SEPARATOR)[0] + _NAME_SEPARATOR + encoded


def _decode_name(name: str) -> ModelMetadata:
    if not (encoded := name.partition(_NAME_SEPARATOR)[2]):
        return ModelMetadata()
    text = zlib.decompress(base64.urlsafe_b64decode(encoded + "=="))
    return ModelMetadata.from_config(json.loads(text))


def _get_owner(model: keras.Model) -> keras.layers.Layer:
    return get_producer_node(model.inputs[0]).operation if graph.is_built_graph(model) else model


def _get_head_name(model: keras.Model) -> str | None:
    operations = graph.iterate_output_operations(model) if graph.is_built_graph(model) else ()
    return next((x.name for x in operations if getattr(x, "weights", None)), None)
