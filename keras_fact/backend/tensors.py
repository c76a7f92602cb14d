"""Types and conversions for the tensors of the active Keras backend."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

IS_TENSORFLOW = keras.backend.backend() == "tensorflow"
if IS_TENSORFLOW:
    import tensorflow as tf

Tensor = Any
Shape = tuple[int | None, ...]


def to_full_precision(x: Tensor) -> Tensor:
    """Return `x` as float32, unless it is float64. FFT and Cholesky need at least float32."""
    x = ops.convert_to_tensor(x)
    return x if ops.dtype(x) == "float64" else ops.cast(x, "float32")


def to_numpy(x: Tensor, dtype: str = "float32") -> np.ndarray:
    return ops.convert_to_numpy(x).astype(dtype)


def get_row_count(x: Tensor, dtype: str = "float32") -> Tensor:
    """Return the length of the first axis as a scalar tensor."""
    return ops.cast(ops.shape(x)[0], dtype)


def concatenate_rows(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate along the first axis. A single part is returned as the same object."""
    return parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=0)


def split_rows(x: Tensor, sizes: Sequence[Tensor]) -> list[Tensor]:
    """Invert `concatenate_rows`. On TensorFlow, `sizes` may be tensors."""
    if len(sizes) == 1:
        return [x]
    if all(isinstance(size, int) for size in sizes):
        return list(ops.split(x, list(itertools.accumulate(sizes[:-1]))))
    return tf.split(x, list(sizes))


def call_without_tf32(product: Callable[..., Tensor], left: Tensor, right: Tensor) -> Tensor:
    """Return the matrix `product(left, right)` with all 23 mantissa bits of float32.

    Recent NVIDIA GPUs round the operands to 10 bits by default, an error above whitening's ε.
    """
    if not IS_TENSORFLOW:
        import jax

        with jax.default_matmul_precision("highest"):
            return product(left, right)
    if not may_use_tf32():
        return product(left, right)
    # TensorFlow's only switch is global, but it does not apply to float64.
    return ops.cast(product(ops.cast(left, "float64"), ops.cast(right, "float64")), left.dtype)


def may_use_tf32() -> bool:
    """Return whether TensorFlow can run a float32 matrix product in TF32."""
    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    return is_enabled and bool(tf.config.get_visible_devices("GPU"))


def eager_scope() -> contextlib.AbstractContextManager[object]:
    """Return a scope in which operations give concrete values, even while a function is traced."""
    if IS_TENSORFLOW:
        return tf.init_scope()
    import jax

    return jax.ensure_compile_time_eval()
