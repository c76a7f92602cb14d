"""Everything that depends on the Keras backend, or on private Keras names."""

from keras_fact.backend.files import read_json, write_atomically, write_json
from keras_fact.backend.tensors import (
    IS_TENSORFLOW,
    Shape,
    Tensor,
    call_without_tf32,
    concatenate_rows,
    eager_scope,
    get_row_count,
    split_rows,
    to_full_precision,
    to_numpy,
)

__all__ = [
    "IS_TENSORFLOW",
    "Shape",
    "Tensor",
    "call_without_tf32",
    "concatenate_rows",
    "eager_scope",
    "get_row_count",
    "read_json",
    "split_rows",
    "to_full_precision",
    "to_numpy",
    "write_atomically",
    "write_json",
]
