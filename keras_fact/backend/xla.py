"""XLA compilation of single functions, inside a step that is not compiled as a whole.

On a CPU, XLA makes chains of elementwise operations several times faster and convolutions slower,
so Keras disables it. Compiling only the library's own functions keeps the faster half of each.

Do not compile Fourier transforms: a graph that calls compiled ones can deadlock on two cores.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from keras_fact.backend.tensors import IS_TENSORFLOW, Tensor
from keras_fact.backend.tf_data import is_tracing_input_pipeline

if IS_TENSORFLOW:
    import tensorflow as tf

# Compilation takes some tenths of a second, more than it saves on smaller tensors.
_MIN_ELEMENT_COUNT = 2**14
_ASSUMED_BATCH_SIZE = 32


def will_compile(x: Tensor) -> bool:
    """Return whether XLA compiles a function that `call_compiled` applies to `x`."""
    return not IS_TENSORFLOW or _should_compile(x.shape)


def call_compiled(function: Callable[..., Any], *tensors: Any, **settings: Any) -> Any:
    """Return `function(*tensors, **settings)`, compiled if that is faster.

    Args:
        function: A pure function. All calls with equal shapes and settings share one trace.
        tensors: Tensors, `None`, or tuples of them. The shape of the first decides. It may have
            at most one unknown dimension, because each new shape is recompiled.
        settings: Hashable Python values.
    """
    if not (IS_TENSORFLOW and _should_compile(tensors[0].shape)):
        return function(*tensors, **settings)
    specs = tf.nest.map_structure(lambda x: x if x is None else tf.type_spec_from_value(x), tensors)
    return _trace_function(function, specs, **settings)(*tensors)


def _should_compile(shape: Any) -> bool:
    if not tf.inside_function() or is_tracing_input_pipeline() or shape.rank is None:
        return False
    element_count = math.prod(size or _ASSUMED_BATCH_SIZE for size in shape)
    return list(shape).count(None) <= 1 and element_count >= _MIN_ELEMENT_COUNT


@functools.lru_cache(maxsize=512)
def _trace_function(function: Callable[..., Any], specs: Any, **settings: Any) -> Any:
    compiled = tf.function(lambda *x: function(*x, **settings), jit_compile=True, autograph=False)
    return compiled.get_concrete_function(*specs)
