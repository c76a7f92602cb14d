"""Serving of a batch in which some files cannot be decoded."""

from collections.abc import Callable

import tensorflow as tf

_ERROR = "The file is not a complete JPEG, PNG or WebP image within the model's limits."


def map_ignoring_errors(
    function: Callable[[tf.Tensor], tf.Tensor], files: tf.Tensor, row_spec: tf.TensorSpec
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `function` of each file, or zeros where it raises, and which of them succeeded."""
    # A graph has no `try`, but a dataset can drop the elements that fail.
    dataset = tf.data.Dataset.from_tensor_slices(files).enumerate()
    dataset = dataset.map(lambda index, file: (index, function(file))).ignore_errors()
    count = tf.size(files)
    initial = tf.zeros((count, *row_spec.shape)), tf.zeros((count,), tf.bool)

    def insert_row(state: tuple, element: tuple) -> tuple:
        index, row = element
        return tuple(
            tf.tensor_scatter_nd_update(column, [[index]], [value])
            for column, value in zip(state, (row, True), strict=True)
        )

    return dataset.reduce(initial, insert_row)


def mask_invalid_rows(outputs: dict[str, tf.Tensor], is_valid: tf.Tensor) -> dict[str, tf.Tensor]:
    """Replace the results of invalid files with zeros, and add `errors`."""
    masked = {
        name: tf.where(tf.reshape(is_valid, (-1,) + (1,) * (x.shape.rank - 1)), x, tf.zeros_like(x))
        for name, x in outputs.items()
        if name != "class_names"
    }
    return outputs | masked | {"errors": tf.where(is_valid, "", _ERROR)}
