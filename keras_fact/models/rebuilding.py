"""Copies of models, in which layers may be replaced."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.layers import Layer

from keras_fact.backend.keras_internals import LayerCopier, flatten_layers, set_own_trainable
from keras_fact.models import graph


class NewLayer(NamedTuple):
    """A layer, and the weights to assign to it once it is built."""

    layer: Layer
    weights: Sequence[np.ndarray] = ()


# Returns the chain that replaces a layer. An existing layer in the chain is copied.
Replace = Callable[[Layer], Sequence[NewLayer | Layer]]


def rebuild_model(
    model: keras.Model,
    replace: Replace = lambda layer: [layer],
    input_class: type[keras.layers.InputLayer] = keras.layers.InputLayer,
) -> keras.Model:
    """Return an uncompiled copy of a graph, with the chain `replace(layer)` for each layer.

    Nesting, sharing, call arguments and `trainable` flags are kept. An empty chain drops a layer.
    """
    chains: dict[int, list[NewLayer]] = {}
    copier = LayerCopier(
        lambda old: get_chain(old)[0] if graph.is_graph(old) else _copy_by_config(old)
    )

    def get_chain(layer: Layer) -> list[Layer]:
        if id(layer) not in chains:
            parts = [NewLayer(rebuild_graph(layer))] if graph.is_graph(layer) else replace(layer)
            chains[id(layer)] = [
                part if isinstance(part, NewLayer) else NewLayer(copier.copy(part))
                for part in parts
            ]
        return [part.layer for part in chains[id(layer)]]

    def call_chain(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(operation, Layer):
            return operation(*args, **kwargs)
        if not (layers := get_chain(operation)):
            return keras.tree.flatten((args, kwargs))[0]
        if not {"mask", "kwargs"} & set(inspect.signature(layers[0].call).parameters):
            # Keras 3.15 records a mask for each layer that accepts one. A replacement may not.
            kwargs.pop("mask", None)
        x = layers[0](*args, **kwargs)
        for layer in layers[1:]:
            x = layer(x)
        return x

    def create_input(old: keras.KerasTensor, is_outermost: bool) -> keras.KerasTensor:
        cls = input_class if is_outermost else keras.layers.InputLayer
        return cls(batch_shape=old.shape, dtype=old.dtype, name=old.name).output

    def rebuild_graph(old: keras.Model) -> keras.Model:
        if isinstance(old, keras.Sequential):
            layers = [new for layer in old.layers for new in get_chain(layer)]
            inputs = [create_input(old.inputs[0], True)] if old is model else []
            new = keras.Sequential([*inputs, *(layers or [keras.layers.Identity()])], name=old.name)
        else:
            inputs = keras.tree.map_structure(lambda x: create_input(x, old is model), old.input)
            new = retrace_graph(old, call_chain, inputs)
        new.dtype_policy = old.dtype_policy
        set_own_trainable(new, old.trainable)
        return new

    (rebuilt,) = get_chain(model)
    for layer, weights in (part for chain in chains.values() for part in chain if part.weights):
        layer.set_weights(weights)
    return rebuilt


def retrace_graph(model: keras.Model, call: Callable[..., Any], inputs: Any = None) -> keras.Model:
    """Return a Functional model in which `call(operation, *args, **kwargs)` runs each node."""
    functional = graph.get_functional(model)
    # A clone of a compiled model is compiled too, which fails on custom losses and metrics.
    uncompiled = keras.Model(functional.input, functional.output, name=model.name)
    return keras.models.clone_model(uncompiled, inputs, lambda layer: layer, call_function=call)


def replace_layer(model: keras.Model, old: Layer, new: Layer, inputs: Any = None) -> keras.Model:
    """Return a Functional model that calls `new` in place of `old`, and shares the other layers."""

    def call_operation(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if operation is old:
            operation = new
        elif graph.is_graph(operation) and old in flatten_layers(operation):
            operation = replace_layer(operation, old, new)
        return operation(*args, **kwargs)

    return retrace_graph(model, call_operation, inputs)


def copy_model(model: keras.Model, weights: Sequence[np.ndarray]) -> keras.Model:
    """Return an uncompiled copy of `model`, of the same class, that holds `weights`."""
    is_plain_graph = type(model).__name__ in ("Sequential", "Functional")
    if is_plain_graph:
        result = rebuild_model(model)
    else:
        result = LayerCopier(
            lambda x: (
                rebuild_model(x) if x is not model and graph.is_graph(x) else _copy_by_config(x)
            )
        ).copy(model)
    _assign_weights(result, weights)
    return result


def create_from_config(layer: Layer, **overrides: Any) -> Layer:
    """Return a new layer from the config of `layer` and `overrides`, with new weights."""
    config = keras.saving.serialize_keras_object(layer)
    config.pop("compile_config", None)
    config["config"] |= overrides
    classes = {type(sublayer).__name__: type(sublayer) for sublayer in flatten_layers(layer)}
    # The config never left this process, so its lambdas are the user's own code.
    return keras.saving.deserialize_keras_object(config, classes, safe_mode=False)


def _copy_by_config(model: keras.Model) -> keras.Model:
    """Copy a subclass of Sequential or Functional, which only its own constructor can wire."""
    result = create_from_config(model)
    _assign_weights(result, model.get_weights())
    for old, new in zip(flatten_layers(model), flatten_layers(result), strict=False):
        new.trainable = old.trainable
    return result


def _assign_weights(model: keras.Model, weights: Sequence[np.ndarray]) -> None:
    model.set_weights(weights)
    for layer in flatten_layers(model):
        # `Normalization` computes with constants that it derives from its weights.
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
