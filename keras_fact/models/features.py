"""The features of a classifier: the inputs of its last layer that has a kernel."""

from typing import Any

import keras
from keras import ops
from keras.layers import Layer

from keras_fact.backend import Tensor, keras_internals, to_full_precision
from keras_fact.models import graph, rebuilding


def find_head(model: keras.Model) -> Layer | None:
    """Return the last layer that has a kernel, or `None` if `model` is not a graph or has none."""
    layers = [call.layer for call in graph.get_calls(model)] if graph.is_graph(model) else []
    return next((x for x in reversed(layers) if any("kernel" in w.name for w in x.weights)), None)


def expose_features(model: keras.Model) -> keras.Model:
    """Return a model on the same layers, whose outputs are `[outputs, features]`."""
    if (head := find_head(model)) is None:
        raise ValueError(
            "The inputs of the classifier's last layer with a kernel are needed, but no such layer "
            "was found. Use a Sequential or Functional model that has a `Dense` or a convolution."
        )
    return expose_layer_inputs(model, head)


def expose_layer_inputs(model: keras.Model, layer: Layer) -> keras.Model:
    """Return a model whose outputs are `model`'s and the channels-last inputs of `layer`."""
    captured = []

    def call_operation(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if operation is layer:
            x = keras.tree.flatten((args, kwargs))[0]
            is_channels_first = getattr(layer, "data_format", None) == "channels_first"
            captured.append(ops.moveaxis(x, 1, -1) if is_channels_first else x)
        elif graph.is_graph(operation) and layer in keras_internals.flatten_layers(operation):
            outputs, x = expose_layer_inputs(operation, layer)(*args, **kwargs)
            captured.append(x)
            return outputs
        return operation(*args, **kwargs)

    clone = rebuilding.retrace_graph(model, call_operation)
    return keras.Model(clone.input, [clone.output, captured[-1]])


def pool_features(features: Tensor) -> Tensor:
    """Return `(rows, width)`, averaged over any axes between the first and the last."""
    if len(features.shape) == 1:
        features = features[:, None]
    return ops.mean(to_full_precision(features), axis=tuple(range(1, len(features.shape) - 1)))
