"""What the random image layers share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import (
    Tensor,
    distribution,
    keras_internals,
    tf_data,
    to_full_precision,
    xla,
)
from keras_fact.ops import style
from keras_fact.validation import check_data_format


class ImageAugmenter(keras.layers.Layer):
    """A layer that changes images at random in training, and passes them through otherwise."""

    def __init__(self, seed: int | None, data_format: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.data_format = check_data_format(data_format)
        self.generator = keras.random.SeedGenerator(seed)
        self.input_spec = keras.InputSpec(min_ndim=3, max_ndim=4)
        self.autocast = False
        self.built = True

    def is_active(self, training: bool | None) -> bool:
        """Without a `training` flag, augment only if called directly or in `dataset.map`.

        Stock random layers default to training, and so keep augmenting in an exported model.
        """
        if training is not None:
            return training
        return keras_internals.is_outermost_call(self) or tf_data.is_tracing_input_pipeline()

    def draw_uniform(self, shape: Sequence[Tensor], low: float = 0.0, high: float = 1.0) -> Tensor:
        """Draw numbers that differ for each call, replica and `tf.data` thread."""
        # A generator gives all replicas the same numbers, so draw for all and keep this replica's.
        all_numbers = keras.random.uniform(
            (*shape, distribution.get_replica_count()), dtype="float32", seed=self.generator
        )
        numbers = all_numbers[..., distribution.get_replica_index()]
        if tf_data.is_tracing_input_pipeline():
            # The threads of a parallel map can all read the generator before one advances it.
            numbers = (numbers + tf_data.draw_thread_safe_uniform(shape, self.seed)) % 1
        return low + (high - low) * numbers

    def draw_normal(self, shape: Sequence[Tensor], deviation: float) -> Tensor:
        return deviation * math.sqrt(2) * ops.erfinv(self.draw_uniform(shape, -0.999999, 0.999999))

    def apply_channels_last(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Apply `function`, which takes a channels-last batch of floats, to `images`."""
        batch = to_full_precision(images if len(images.shape) == 4 else images[None])
        if self.data_format == "channels_first":
            batch = ops.transpose(function(ops.transpose(batch, (0, 2, 3, 1))), (0, 3, 1, 2))
        else:
            batch = function(batch)
        return ops.reshape(batch, ops.shape(images))

    def apply_random_style(self, images: Tensor, filtering: float, contrast: float) -> Tensor:
        """Give a channels-last batch random styles. `RandomWarpStyle` explains the settings."""
        count, *_, channels = ops.shape(images)
        selectors, blend_weights, gains, brightness_offsets = ops.unstack(
            self.draw_uniform((4, count))
        )
        draws = (
            self.draw_normal((count, channels, channels), 1.0),
            self.draw_normal((count, 3, 3, channels), 1.0),
            ops.where(selectors < filtering, blend_weights, 0),
            ops.exp(contrast * (2 * gains - 1.3)),
            contrast * (2 * brightness_offsets - 1),
        )
        return xla.call_compiled(
            style.restyle_images, images, *(ops.cast(x, images.dtype) for x in draws)
        )

    def compute_output_spec(self, images: Tensor, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(images.shape, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"seed": self.seed, "data_format": self.data_format}
