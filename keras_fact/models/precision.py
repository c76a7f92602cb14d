"""Temporary changes to the precision in which a model computes."""

import contextlib

import keras

from keras_fact.backend import devices, keras_internals
from keras_fact.models import features, graph

# Other layers may combine their inputs with constants of a fixed dtype.
_TRUSTED_PACKAGES = ("keras", "keras_hub", "keras_fact")


def full_precision_scope(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Make the mixed-precision layers of `model` compute in float32 inside the block."""
    layers = keras_internals.flatten_layers(model)
    mixed = [x for x in layers if x.dtype_policy.name.startswith("mixed_")]
    return graph.override_attribute(mixed, "dtype_policy", "float32")


def training_precision_scope(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """On GPUs that have bfloat16, make a float32 `model` train in it inside the block.

    The preprocessing, the head and interpolation stay in float32, as all variables do. A model with
    any custom layer or other dtype policy, or that calls `ops.image.resize`, is left as it is.
    """
    layers = [call.layer for call in graph.get_calls(model)]
    is_supported = all(
        x.dtype_policy.name == "float32"
        and type(x).__module__.partition(".")[0] in _TRUSTED_PACKAGES
        and not isinstance(x, keras.layers.Lambda)
        for layer in layers
        for x in keras_internals.flatten_layers(layer)
    )
    graphs = filter(graph.is_built_graph, keras_internals.flatten_layers(model))
    operations = (x for nested in graphs for x in graph.get_functional(nested).operations)
    # Unlike a layer, an operation has no dtype policy of its own.
    is_supported &= not any(type(x).__name__ == "Resize" for x in operations)
    head = features.find_head(model)
    if not (is_supported and head and devices.has_bfloat16_gpus()):
        return contextlib.nullcontext()
    start = next(
        index for index, layer in enumerate(layers) if layer.trainable_weights or layer is head
    )
    body = [
        x
        for layer in layers[start : layers.index(head)]
        for x in keras_internals.flatten_layers(layer)
        # XLA has no bfloat16 kernel for the gradient of an interpolation.
        if getattr(x, "interpolation", "nearest") == "nearest"
    ]
    return graph.override_attribute(body, "dtype_policy", "mixed_bfloat16")
