"""Traversal of Sequential and Functional models."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras.layers import Layer

from keras_fact.backend import keras_internals
from keras_fact.backend.keras_internals import flatten_layers


class LayerCall(NamedTuple):
    """One call of a layer that is not itself a graph.

    Attributes:
        layer: The layer.
        input: Its first symbolic input.
        output: Its symbolic output, or a structure of them.
        producer: The layer whose output is this input and has no other consumer, if any.
        forces_training: Whether the graph passes it `training=True`, even at inference.
    """

    layer: Layer
    input: keras.KerasTensor
    output: Any
    producer: Layer | None
    forces_training: bool


def is_graph(layer: object) -> bool:
    """Return whether `layer` only runs its graph of layers. A subclass may qualify."""
    call = getattr(type(layer), "call", None)
    return getattr(call, "__qualname__", "") in ("Sequential.call", "Functional.call")


def has_call_of(layer: object, *classes: type[Layer]) -> bool:
    """Return whether `layer` is an instance of one of `classes` and does not override `call`."""
    return any(isinstance(layer, cls) and type(layer).call is cls.call for cls in classes)


def contains_unreachable(layer: Layer, *classes: type[Layer]) -> bool:
    """Return whether a custom `layer` contains or overrides one of `classes`."""
    sublayers = flatten_layers(layer)[1 if has_call_of(layer, *classes) else 0 :]
    return any(isinstance(sublayer, classes) for sublayer in sublayers)


def get_functional(model: keras.Model) -> keras.Model:
    """Return `model`, or the Functional model that a Sequential one runs."""
    if (functional := keras_internals.get_functional(model)) is None:
        raise ValueError(
            f"The Sequential model '{model.name}' has no known input shape. Start it with "
            "`keras.Input(shape)`."
        )
    return functional


def is_built_graph(model: object) -> bool:
    return is_graph(model) and keras_internals.get_functional(model) is not None


def get_calls(model: keras.Model) -> list[LayerCall]:
    """Return the calls in `model` and in its nested graphs, in execution order.

    A layer that is called more than once neither has a producer nor is one.
    """
    calls = list(_iterate_calls(model, visited=set(), forces_training=False))
    counts = Counter(id(call.layer) for call in calls)
    return [
        call
        if counts[id(call.layer)] == counts[id(call.producer)] == 1
        else call._replace(producer=None)
        for call in calls
    ]


def iterate_output_operations(model: keras.Model) -> Iterator[Any]:
    """Yield the operations from `model`'s output back to its input, along first arguments."""
    node = keras_internals.get_producer_node(get_functional(model).outputs[0])
    while node.input_tensors:
        if is_built_graph(node.operation):
            yield from iterate_output_operations(node.operation)
        else:
            yield node.operation
        node = keras_internals.get_producer_node(node.input_tensors[0])


@contextlib.contextmanager
def override_attribute(layers: Sequence[Layer], name: str, value: Any) -> Iterator[None]:
    """Set the attribute `name` of all `layers` to `value` inside the block."""
    originals = [getattr(layer, name) for layer in layers]
    for layer in layers:
        setattr(layer, name, value)
    try:
        yield
    finally:
        for layer, original in zip(layers, originals, strict=True):
            setattr(layer, name, original)


def _iterate_calls(
    model: keras.Model, visited: set[int], forces_training: bool
) -> Iterator[LayerCall]:
    visited.add(id(model))
    functional = get_functional(model)
    nodes = keras_internals.get_nodes(functional)
    consumed = [*functional.outputs, *(x for node in nodes for x in node.input_tensors)]
    consumer_counts = Counter(map(id, consumed))
    producers = {id(x): node.operation for node in nodes for x in node.outputs}
    for node in nodes:
        layer = node.operation
        is_forced = forces_training or node.arguments.kwargs.get("training") is True
        if is_graph(layer):
            if id(layer) not in visited:
                yield from _iterate_calls(layer, visited, is_forced)
        elif isinstance(layer, Layer) and node.input_tensors:
            x = node.input_tensors[0]
            output = node.outputs[0] if len(node.outputs) == 1 else node.outputs
            producer = producers.get(id(x)) if consumer_counts[id(x)] == 1 else None
            yield LayerCall(layer, x, output, producer, is_forced)
