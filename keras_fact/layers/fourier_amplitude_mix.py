"""The augmentation of FACT's paper."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.ops import fourier


@keras.saving.register_keras_serializable(package="keras_fact")
class FourierAmplitudeMix(ImageAugmenter):
    """Restyles each image with part of another image's Fourier amplitude. Shapes stay in place.

    It takes uint8 or float pixels, raw or normalized, and returns floats on the same scale.
    At inference it only casts. For amplitude swap, use `factor=(1, 1)` and a small `window`.

    Args:
        factor: The range from which λ, the partner's weight, is drawn for each image.
            One number η means `(0, η)`.
        window: The fraction of each frequency axis that is mixed, centered on zero frequency.
        value_range: `(min, max)` to clip the result to. `None` does not clip.
        seed: Makes the draws repeatable.
        paired: Whether the first and the last image of a batch are each other's partners, and
            share their λ, as do the second and the second last, and so on.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.

    Call arguments:
        images: A batch, or with `references` also one image.
        references: Any number of images of the same size, from which partners are drawn.
            Without them, each image's partner is another image of the batch.
        training: Whether to mix. If omitted, the layer mixes when it is called on its own and
            follows the model when it is inside one.

    Example:

    >>> mix = FourierAmplitudeMix(value_range=(0, 255))
    >>> photos, sketches = keras.random.uniform((2, 8, 32, 32, 3), 0, 255)
    >>> tuple(mix(photos, references=sketches).shape)
    (8, 32, 32, 3)

    Reference: [Xu et al., 2021](https://arxiv.org/abs/2105.11120)
    """

    def __init__(
        self,
        factor: float | Sequence[float] = (0.0, 1.0),
        window: float = 1.0,
        value_range: Sequence[float] | None = None,
        seed: int | None = None,
        *,
        paired: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.factor = validation.check_interval("factor", factor, high=1)
        self.paired = paired
        self.window = validation.check_number("window", window, high=1)
        self.value_range = (
            None
            if value_range is None
            else validation.check_interval("value_range", value_range, -math.inf)
        )

    def call(
        self, images: Tensor, references: Tensor = None, training: bool | None = None
    ) -> Tensor:
        if not self.is_active(training):
            return ops.cast(images, self.compute_dtype)
        count = ops.shape(images)[0] if len(images.shape) == 4 else 1
        strength = self.draw_uniform((count,), *self.factor)
        if references is not None:
            partners = self._draw_references(references, count)
            mixed = fourier.amplitude_mix(
                images, partners, strength, self.window, data_format=self.data_format
            )
        elif len(images.shape) == 4:
            indices = ops.arange(count)
            partners = count - 1 - indices if self.paired else self._draw_partners(count)
            if self.paired:
                strength = ops.take(strength, ops.minimum(indices, partners))
            mixed = fourier.mix_within_batch(
                images, partners, strength, self.window, data_format=self.data_format
            )
        else:
            raise ValueError(
                "One image has no partner to mix with. Batch the dataset before this layer, or "
                f"pass `references`. Received: images.shape={tuple(images.shape)}"
            )
        return ops.cast(self._postprocess(mixed), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "factor": self.factor,
            "window": self.window,
            "value_range": self.value_range,
            # The fingerprint of a checkpoint hashes this config, and format 2 has no such key.
            **({"paired": True} if self.paired else {}),
        }

    def _postprocess(self, mixed: Tensor) -> Tensor:
        return mixed if self.value_range is None else ops.clip(mixed, *self.value_range)

    def _draw_partners(self, count: Tensor) -> Tensor:
        """Return `count` partner indices that form one random cycle, so `indices[i] != i`."""
        cycle = self._draw_permutation(count)
        return ops.take(ops.concatenate([cycle[1:], cycle[:1]]), ops.argsort(cycle))

    def _draw_references(self, references: Tensor, count: Tensor) -> Tensor:
        if len(references.shape) != 4:
            return references
        if references.shape[0] == 0:
            raise ValueError("`references` is empty. Pass at least one image, or leave it out.")
        available = ops.shape(references)[0]
        # Without replacement, until every reference has been drawn.
        indices = ops.take(
            self._draw_permutation(available), ops.arange(count) % ops.maximum(available, 1)
        )
        return ops.take(references, indices, axis=0)

    def _draw_permutation(self, count: Tensor) -> Tensor:
        return ops.argsort(self.draw_uniform((count,)))
