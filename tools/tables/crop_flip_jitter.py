"""The standard augmentation of the PACS literature."""

import math
from typing import Any

from keras import ops

from keras_fact.backend import Tensor
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.ops import spatial

_MIN_AREA, _MAX_ASPECT_RATIO = 0.8, 4 / 3
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class RandomCropFlipJitter(ImageAugmenter):
    """Resizes a random crop of 80–100% of each image's area, and mirrors half of the images.

    It takes channels-last RGB batches of 0–255.

    Args:
        jitter: Brightness, contrast and saturation are scaled by factors of `1 ± jitter`, in that
            order.
        hue: The largest rotation of the hue, as a fraction of a turn. By default, `jitter`.
    """

    def __init__(self, jitter: float = 0.0, hue: float | None = None, **kwargs: Any) -> None:
        super().__init__(None, "channels_last", dtype="float32", **kwargs)
        self.jitter, self.hue = jitter, jitter if hue is None else hue

    def call(self, images: Tensor, training: bool | None = None) -> Tensor:
        images = ops.cast(images, "float32")
        if not self.is_active(training):
            return images
        images = self._crop_and_flip(images)
        return self.jitter_colors(images) if self.jitter else images

    def _crop_and_flip(self, images: Tensor) -> Tensor:
        count = ops.shape(images)[0]
        log_area = ops.log(self.draw_uniform((count, 1), _MIN_AREA, 1))
        # A larger ratio than `1 / area` would make one side exceed the image.
        max_log_ratio = ops.minimum(-log_area, math.log(_MAX_ASPECT_RATIO))
        log_ratio = max_log_ratio * self.draw_uniform((count, 1), -1, 1)
        sides = ops.exp(ops.concatenate([log_area - log_ratio, log_area + log_ratio], axis=1) / 2)
        shifts = (1 - sides) * self.draw_uniform((count, 2), -0.5, 0.5)
        cropped = spatial.affine_warp(images, sides[..., None] * ops.eye(2), shifts)
        is_flipped = self.draw_uniform((count, 1, 1, 1)) < 0.5
        return ops.where(is_flipped, ops.flip(cropped, axis=2), cropped)

    def jitter_colors(self, images: Tensor) -> Tensor:
        shape = (4, ops.shape(images)[0], 1, 1, 1)
        brightness, contrast, saturation, hue = ops.unstack(
            self.draw_uniform(shape, -self.jitter, self.jitter)
        )
        images = _scale_from(0, images / 255, brightness)
        images = _scale_from(ops.mean(_to_gray(images), (1, 2), keepdims=True), images, contrast)
        images = _scale_from(_to_gray(images), images, saturation)
        hsv = ops.image.rgb_to_hsv(images, "channels_last")
        rotated = ops.concatenate(
            [(hsv[..., :1] + hue * self.hue / self.jitter) % 1, hsv[..., 1:]], axis=-1
        )
        return 255 * ops.image.hsv_to_rgb(rotated, "channels_last")


def _scale_from(origin: Tensor, images: Tensor, change: Tensor) -> Tensor:
    """Multiply the distance of `images` from `origin` by `1 + change`, and clip to 0–1."""
    return ops.clip(images + change * (images - origin), 0, 1)


def _to_gray(images: Tensor) -> Tensor:
    return ops.sum(images * ops.convert_to_tensor(_LUMA_WEIGHTS), axis=-1, keepdims=True)
