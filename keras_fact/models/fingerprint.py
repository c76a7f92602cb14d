"""A hash of what a model computes from its weights."""

import functools
import hashlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_fact.backend import keras_internals
from keras_fact.models import graph

# A function of these packages is identified by its name.
_LIBRARIES = ("jax", "keras", "keras_fact", "keras_hub", "numpy", "tensorflow")
# Attributes that record how a layer was built, saved or compiled, and not what it computes.
_BOOKKEEPING = re.compile("_self_.*|_saved_model.*|_auto_config|_tracked|build|quantize")


def hash_architecture(model: keras.Model) -> bytes:
    """Return a hash of the connections, attributes and custom code of the layers in `model`.

    It ignores names, `trainable` and the values of weights, so a copy or a reloaded model has the
    same hash. It reads attributes, because `get_config` of a custom layer can omit some.
    """
    base_attributes = set(vars(keras.Model(name="base")))
    # Holding each visited object keeps its `id` unique.
    visited: dict[int, tuple[int, Any]] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Mapping):
            return [(str(key), describe(value[key])) for key in sorted(value, key=str)]
        if isinstance(value, list | tuple):
            return list(map(describe, value))
        if isinstance(value, np.ndarray):
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, functools.partial):
            return describe([value.func, value.args, value.keywords])
        if inspect.iscode(value):
            return value.co_code, value.co_names, describe(value.co_consts)
        is_node = isinstance(value, keras.Operation | keras.KerasTensor | keras.Variable)
        if not (is_node or inspect.isroutine(value)):
            return re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
        if id(value) in visited:
            return visited[id(value)][0]
        visited[id(value)] = len(visited), value
        if not is_node:
            return describe_function(value)
        if graph.is_built_graph(value):
            functional = graph.get_functional(value)
            nodes = (x for x in keras_internals.get_nodes(functional) if x.input_tensors)
            calls = [(x.operation, x.arguments.args, x.arguments.kwargs, x.outputs) for x in nodes]
            return describe([functional.inputs, calls, functional.outputs])
        if isinstance(value, keras.Operation):
            attributes = {
                name: x
                for name, x in vars(value).items()
                if name not in base_attributes and not _BOOKKEEPING.fullmatch(name)
            }
            policy = getattr(value, "dtype_policy", None)
            return type(value).__qualname__, describe([type(value).call, attributes, policy])
        return value.dtype

    def describe_function(function: Any) -> Any:
        function = inspect.unwrap(getattr(function, "__func__", function))
        if not inspect.isfunction(function) or str(function.__module__).split(".")[0] in _LIBRARIES:
            return getattr(function, "__qualname__", None)
        scope = inspect.getclosurevars(function)
        return describe([function.__code__, function.__defaults__, scope.nonlocals, scope.globals])

    return hashlib.sha256(repr(describe(model)).encode()).digest()
