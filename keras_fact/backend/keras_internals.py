"""Every use of a private Keras name. Check this file first when a Keras release breaks a test."""

import copy
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras.layers import Layer

from keras_fact.backend.tensors import IS_TENSORFLOW, Tensor

# Attributes that tie a layer to its own identity, its graphs or its compilation.
_UNCOPIED_ATTRIBUTES = frozenset(
    """
    build quantize _tracker _tracked _layers _metrics _seed_generators _trainable_variables
    _non_trainable_variables _inbound_nodes _outbound_nodes _losses _loss_ids _losses_override
    _saved_model_inputs_spec _saved_model_arg_spec _distribute_strategy compiled history optimizer
    _compile_config _compile_loss _compile_metrics _compiled_trainable_state _loss_tracker
    train_function test_function predict_function
    """.split()  # noqa: SIM905
)


def flatten_layers(layer: Layer) -> list[Layer]:
    """Return `layer` and all its sublayers, parents first. `Model.layers` skips custom layers."""
    return list(layer._flatten_layers())


def get_functional(model: keras.Model) -> keras.Model | None:
    """Return `model`, or the Functional model that a Sequential one runs once it is built."""
    return model._functional if isinstance(model, keras.Sequential) else model


def get_nodes(model: keras.Model) -> list[Any]:
    """Return the nodes of a Functional model in execution order."""
    levels = sorted(model._nodes_by_depth.items(), reverse=True)
    return [node for _, level in levels for node in level]


def get_producer_node(tensor: keras.KerasTensor) -> Any:
    operation, node_index, _ = tensor._keras_history
    return operation._inbound_nodes[node_index]


def is_outermost_call(layer: Layer) -> bool:
    """Return whether `layer` was called directly, and not by another layer."""
    return layer._get_call_context().entry_layer is layer


def set_own_trainable(layer: Layer, trainable: bool) -> None:
    """Set `layer.trainable` without propagating it to sublayers and variables."""
    layer._trainable = trainable


def get_cached_logits(outputs: Tensor) -> Tensor | None:
    """Return the input of the softmax or sigmoid behind `outputs`, which Keras's losses use."""
    return getattr(outputs, "_keras_logits", None)


def map_with_cached_logits(function: Callable[[Tensor], list[Tensor]], x: Tensor) -> list[Tensor]:
    """Return `function(x)`, where each result keeps its part of the cached logits of `x`."""
    results = function(x)
    if (logits := get_cached_logits(x)) is not None:
        for result, part in zip(results, function(logits), strict=True):
            result._keras_logits = part
    return results


def get_ema_variables(optimizer: Any) -> Mapping[int, keras.Variable]:
    """Return an optimizer's moving averages, under the `id` of the variable that each follows."""
    if not (optimizer and optimizer.built and optimizer.use_ema):
        return {}
    variables = map(id, optimizer._trainable_variables)
    return dict(zip(variables, optimizer._model_variables_moving_average, strict=True))


def redirect_saved_paths(store: Any, find_other_path: Callable[[str], str]) -> None:
    """Make the weights file behind `store` serve an absent path from `find_other_path(path)`."""
    # Keras passes its reader of the whole file as the `store` of each layer.
    if hasattr(store, "has_path"):
        store.get = lambda path: type(store).get(
            store, path if not path or store.has_path(path) else find_other_path(path)
        )


class EagerBuildModel(keras.Model):
    """A model that creates its variables from a batch's shapes, through `build_from_batch`.

    Keras's own hook averages the replicas' first batches, which fails if their sizes differ.
    """

    def build_from_batch(self, batch: Any) -> None:
        raise NotImplementedError

    def build_symbolically(self, batch: Any) -> None:
        """Build the model, the loss, the metrics and the optimizer for `(x, y, sample_weight)`."""
        # Keras would repeat the symbolic call in each `fit`, which takes longer than a short run.
        key = str(keras.tree.map_structure(lambda x: x is None or (x.shape, x.dtype), batch))
        if getattr(self._compile_loss, "built_for", None) != key:
            self._symbolic_build(data_batch=batch)
            if self._compile_loss is not None:
                self._compile_loss.built_for = key

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if not IS_TENSORFLOW:
            super()._maybe_symbolic_build(iterator, data_batch)
        elif iterator is None:
            self.build_from_batch(data_batch)
        elif not (self.built and self.optimizer.built and all(m.variables for m in self.metrics)):
            data = iterator.data_adapter.get_tf_dataset()
            if callable(getattr(data, "cardinality", None)):
                self.build_from_batch(data.element_spec)
            else:  # The dataset is already distributed.
                get_local_results = self.distribute_strategy.experimental_local_results
                self.build_from_batch(get_local_results(next(iter(data)))[0])


class LayerCopier:
    """Copies layers attribute by attribute. Objects that the originals share, the copies share.

    A round trip through `get_config` fails on layers that do not implement it, and drops what was
    set after construction, such as frozen sublayers and regularizers.

    Args:
        copy_graph: Copies a Sequential or Functional model, whose nodes must be retraced.
    """

    def __init__(self, copy_graph: Callable[[keras.Model], keras.Model]) -> None:
        self._copy_graph = copy_graph
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        """Return `value`, with a copy in place of each layer, variable and seed generator."""
        if isinstance(value, Layer | keras.Variable | keras.random.SeedGenerator):
            if id(value) not in self._copies:
                self._copies[id(value)] = self._copy_stateful(value)
            return self._copies[id(value)]
        if isinstance(value, dict):
            return {key: self.copy(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.copy(item) for item in value]
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.copy, value))
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, functools.partial):
            arguments = self.copy((value.func, *value.args))
            return functools.partial(*arguments, **self.copy(value.keywords))
        if isinstance(value, types.FunctionType):
            return self._copy_closure(value)
        return value

    def _copy_stateful(self, value: Any) -> Any:
        if isinstance(value, keras.Variable):
            return _copy_variable(value)
        if isinstance(value, keras.random.SeedGenerator):
            generator = copy.copy(value)
            generator.state = self.copy(value.state)
            return generator
        if isinstance(value, keras.Sequential | keras.Function):
            return self._copy_graph(value)
        # Registered before its attributes are copied, because they may refer back to it.
        layer = self._copies[id(value)] = value.__new__(type(value))
        (keras.Model if isinstance(value, keras.Model) else Layer).__init__(layer, name=value.name)
        for store, (_, items) in value._tracker.config.items():
            for item in items if store != "metrics" else ():
                layer._tracker.add_to_store(store, self.copy(item))
        for name, attribute in vars(value).items():
            if name not in _UNCOPIED_ATTRIBUTES and not name.startswith("_self_"):
                setattr(layer, name, self.copy(attribute))
        return layer

    def _copy_closure(self, function: types.FunctionType) -> types.FunctionType:
        contents = [cell.cell_contents for cell in function.__closure__ or ()]
        if not any(isinstance(item, Layer | keras.Variable) for item in contents):
            return function
        cells = tuple(types.CellType(self.copy(item)) for item in contents)
        code, name, defaults = function.__code__, function.__name__, function.__defaults__
        return types.FunctionType(code, function.__globals__, name, defaults, cells)


def _copy_variable(variable: keras.Variable) -> keras.Variable:
    result = keras.Variable(
        variable.numpy(),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=variable._autocast,
        aggregation=variable.aggregation,
        name=variable.name,
    )
    result._path = variable.path
    for name in "regularizer", "constraint", "overwrite_with_gradient":
        setattr(result, name, getattr(variable, name))
    return result
