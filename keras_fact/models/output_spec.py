"""What a model's outputs mean."""

import dataclasses
import inspect
import re
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_fact import losses
from keras_fact.backend import (
    Shape,
    Tensor,
    eager_scope,
    keras_internals,
    to_full_precision,
    to_numpy,
)
from keras_fact.layers import DomainWhitening
from keras_fact.models import graph, inference, inspection
from keras_fact.models.metadata import get_metadata

# The usual clip at 1e-7 would flatten the softened targets of FACT.
_MIN_PROBABILITY = 1e-30
_REGRESSION_LOSS = re.compile("mean(squared|absolute).*|huber|logcosh|poisson")
_CLASSIFICATION_LOSS = re.compile(".*(crossentropy|hinge)")
# Operations whose output is logits or probabilities whenever their input is.
_PASS_THROUGH = re.compile(
    "Cast|Cropping2D|Dropout|Flatten|GlobalAveragePooling.D|Identity|Reshape|Resizing|Squeeze|"
    "UpSampling2D"
)
# Most networks accept 224, which has the divisors 7 and 32.
_PROBE_IMAGE_SIZE = 224
# A volume of the size above would be too large.
_PROBE_VOLUME_SIZE = 32


class LossSpec(NamedTuple):
    """The settings of a loss.

    Attributes:
        name: Its function or class name, in lower case and without underscores. Empty for none.
        from_logits: Whether it takes logits; `None` if it has no such argument.
        ignore_class: A sparse label that it skips.
    """

    name: str
    from_logits: bool | None
    ignore_class: int | None

    @classmethod
    def from_loss(cls, loss: Any) -> Self:
        """Read a loss as `compile` takes it."""
        loss = keras.losses.get(keras.tree.flatten(loss)[0])
        if isinstance(loss, keras.losses.Loss):
            name, settings = type(loss).__name__, loss.get_config() | vars(loss)
        else:
            parameters = inspect.signature(loss).parameters if loss else {}
            name = getattr(getattr(loss, "func", loss), "__name__", "")
            settings = {key: parameter.default for key, parameter in parameters.items()}
        from_logits = settings.get("from_logits")
        from_logits = from_logits if isinstance(from_logits, bool) else None
        return cls(name.lower().replace("_", ""), from_logits, settings.get("ignore_class"))


@dataclasses.dataclass(frozen=True)
class OutputStructure:
    """One image's output shape, and `"softmax"`, `"sigmoid"`, `"linear"` or `None` for unknown."""

    shape: Shape
    activation: str | None


@dataclasses.dataclass(frozen=True)
class OutputSpec:
    """The task of a model, and the scale of its outputs.

    Attributes:
        task: `"categorical"`, `"binary"` (one sigmoid), `"multi_label"` or `"regression"`.
        from_logits: Whether the outputs are logits; `None` if that is unknown.
        shape: The shape of one image's outputs.
    """

    task: str
    from_logits: bool | None
    shape: Shape

    @classmethod
    def from_model(
        cls,
        model: keras.Model,
        from_logits: bool | None = None,
        *,
        is_classifier: bool = True,
        image_shape: Shape | None = None,
    ) -> Self:
        """Infer the spec of a built model or `Trainer`.

        A final softmax or sigmoid decides. Next come `from_logits`, a linear last layer, and the
        compiled loss, or else the metadata that `convert` took from it.

        Args:
            model: The model.
            from_logits: What the user says about the outputs.
            is_classifier: Whether to read a linear output as logits even if it has a custom loss,
                or is a single value without a loss. Either could be a regression.
            image_shape: The shape of a batch, for a subclassed model.
        """
        classifier = inspection.unwrap_trainer(model)
        metadata = get_metadata(model)
        inspection.check_single_input_output(classifier)
        structure = getattr(model, "output_structure", None) or inspect_outputs(model, image_shape)
        shape, activation = structure.shape, structure.activation
        loss = LossSpec.from_loss(model.loss or classifier.loss)
        if from_logits is None:
            from_logits = getattr(model, "from_logits", None)
        task = None if loss.name else metadata.task
        if task == "regression" or _REGRESSION_LOSS.fullmatch(loss.name):
            if activation != "softmax" and from_logits is None:
                return cls("regression", None, shape)
            task = None

        width = shape[-1] if shape else 1
        if activation in ("softmax", "sigmoid"):
            from_logits = False
        elif from_logits is None:
            declared = loss.from_logits if loss.name else metadata.from_logits
            is_known = _CLASSIFICATION_LOSS.fullmatch(loss.name) if loss.name else width != 1
            if activation == "linear" and (is_classifier or is_known or declared is not None):
                declared = True
            from_logits = declared
        has_sigmoids = activation == "sigmoid" or loss.name.startswith("binary")
        if activation != "softmax" and (has_sigmoids or task == "multi_label") and width != 1:
            return cls("multi_label", from_logits, shape)
        return cls("binary" if width == 1 else "categorical", from_logits, shape)

    @property
    def output_count(self) -> int:
        return (self.shape[-1] or 1) if self.shape else 1

    @property
    def class_count(self) -> int:
        return max(self.output_count, 2)

    @property
    def is_per_pixel(self) -> bool:
        return len(self.shape) > 1

    @property
    def has_image_classes(self) -> bool:
        """Whether the task is classification, and neither segmentation nor regression."""
        return not self.is_per_pixel and self.task != "regression"

    def check_classification(
        self, caller: str, *, per_pixel: bool = False, multi_label: bool = True
    ) -> Self:
        """Return this spec, if the outputs are class scores of a form that `caller` supports."""
        if self.task == "regression":
            problem = "class scores, but the model's loss is a regression loss"
        elif self.is_per_pixel and not per_pixel:
            problem = f"one prediction per image, but each image's output has shape {self.shape}"
        elif self.task == "multi_label" and not multi_label:
            problem = (
                "one class per image, but the model has a sigmoid output for each of several "
                "labels. Train it with `Trainer`, which takes any loss"
            )
        elif self.from_logits is None:
            problem = (
                "to know whether the model's outputs are logits, and neither its last layer nor "
                "its loss says. Pass `from_logits=True` or `from_logits=False`"
            )
        else:
            return self
        raise ValueError(f"{caller} needs {problem}.")

    def create_loss(self) -> Any:
        """Return the recipe's loss between these outputs and class indices, masks or values."""

        def compute_mask_loss(labels: Tensor, outputs: Tensor) -> Tensor:
            # Keras has removed the last axis of a single output.
            log_probabilities = self.to_log_probabilities(
                ops.reshape(outputs, (-1, self.output_count))
            )
            is_binary = self.task == "binary"
            return losses.cross_entropy_dice(
                labels, log_probabilities[..., 0, :] if is_binary else log_probabilities
            )

        if self.task == "regression":
            return keras.losses.MeanSquaredError()
        if self.is_per_pixel:
            return compute_mask_loss
        if self.task == "binary":
            return keras.losses.BinaryCrossentropy(self.from_logits)
        return keras.losses.SparseCategoricalCrossentropy(self.from_logits)

    def to_values(self, outputs: Tensor) -> Tensor:
        """Return `(rows, ..., outputs)`, in full precision."""
        outputs = to_full_precision(outputs)
        return outputs[:, None] if len(outputs.shape) == 1 else outputs

    def to_probabilities(self, outputs: Tensor) -> Tensor:
        """Return `(rows, ..., class_count)`. A single sigmoid output counts as two classes."""
        probabilities = ops.exp(self.to_log_probabilities(outputs))
        if self.task == "categorical":
            return probabilities
        return probabilities[..., 0, :] if self.task == "binary" else probabilities[..., 1]

    def to_log_probabilities(self, outputs: Tensor) -> Tensor:
        """Return `(rows, ..., classes)`, or for sigmoid outputs `(rows, ..., outputs, 2)`."""
        outputs = self.to_values(outputs)
        if self.task != "categorical":
            negative = ops.zeros_like(outputs) if self.from_logits else 1 - outputs
            outputs = ops.stack([negative, outputs], axis=-1)
        if self.from_logits:
            return ops.log_softmax(outputs)
        return ops.log(ops.maximum(outputs, _MIN_PROBABILITY))

    def to_logits(self, outputs: Tensor) -> Tensor:
        """Return logits of the same shape as `outputs`."""
        if self.from_logits is not False or self.task == "regression":
            return outputs
        if (cached := keras_internals.get_cached_logits(outputs)) is not None:
            return cached
        log_p = self.to_log_probabilities(outputs)
        if self.task == "categorical":
            return log_p
        return ops.reshape(log_p[..., 1] - log_p[..., 0], ops.shape(outputs))


def get_input_shape(model: keras.Model) -> Shape:
    """Return the batch shape that a built graph declares, or that a `Trainer` was built for."""
    classifier = inspection.unwrap_trainer(model)
    has_preprocessor = getattr(classifier, "preprocessor", None) is not None
    if hasattr(model, "image_shape") and (has_preprocessor or not graph.is_built_graph(classifier)):
        return tuple(model.image_shape)
    if graph.is_built_graph(classifier):
        return tuple(classifier.inputs[0].shape)
    raise ValueError(
        "The model's input shape is not known. Build it first or, if it is subclassed, wrap it: "
        "`keras.Sequential([keras.Input(shape), model])`."
    )


def create_probe_images(shape: Shape) -> np.ndarray:
    """Return a fixed, small batch of uniform values in `[0, 1)`, for unknown dimensions too."""
    sizes = [
        shape[0] or 2,
        *(size or (_PROBE_VOLUME_SIZE if shape[4:] else _PROBE_IMAGE_SIZE) for size in shape[1:]),
    ]
    return np.random.default_rng(0).random(sizes, "float32")


def inspect_outputs(model: keras.Model, image_shape: Shape | None) -> OutputStructure:
    """Find the last activation in the graph, or else from the outputs for a probe batch."""
    classifier = inspection.unwrap_trainer(model)
    if graph.is_built_graph(classifier) and (activation := _find_last_activation(classifier)):
        return OutputStructure(tuple(classifier.outputs[0].shape[1:]), activation)
    # Custom code can hide a softmax, but its values reveal it.
    with eager_scope(), keras.StatelessScope():
        outputs = inference.call_classifier(
            classifier, create_probe_images(image_shape or get_input_shape(model))
        )
        values = to_numpy(outputs)
    is_softmax = values.ndim > 1 and values.shape[-1] > 1 and values.min() >= 0
    if is_softmax and np.allclose(values.sum(axis=-1), 1, atol=1e-2):
        return OutputStructure(values.shape[1:], "softmax")
    return OutputStructure(
        values.shape[1:], None if keras_internals.get_cached_logits(outputs) is None else "sigmoid"
    )


def _find_last_activation(model: keras.Model) -> str | None:
    for operation in graph.iterate_output_operations(model):
        if graph.has_call_of(operation, DomainWhitening, keras.layers.BatchNormalization):
            return "linear"
        if not type(operation).__module__.startswith("keras."):
            return None
        class_name = type(operation).__name__
        name = getattr(getattr(operation, "activation", None), "__name__", class_name)
        name = name.lower().removesuffix("_v2").replace("_", "")
        if not (
            _PASS_THROUGH.fullmatch(class_name) or (class_name, name) == ("Activation", "linear")
        ):
            names = {"softmax": "softmax", "sigmoid": "sigmoid", "logsoftmax": "linear"}
            return "linear" if name == "linear" else names.get(name)
    return None
