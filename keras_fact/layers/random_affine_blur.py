"""The perturbation of MEC's paper."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor, xla
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.ops import spatial


@keras.saving.register_keras_serializable(package="keras_fact")
class RandomAffineBlur(ImageAugmenter):
    """Warps each image by its own random affine map, then blurs it by its own Gaussian.

    Edge pixels fill the borders, so pixels stay within their range, whatever it is. The layer
    takes a batch or one image, uint8 or float, and returns floats. At inference it only casts.

    Args:
        distortion: Standard deviation of the noise on each entry of the 2×2 identity map.
        translation: The largest shift, as a fraction of the height and the width.
        sigma: The range of the blur's standard deviation, in pixels. One number means `(0, it)`.
        seed: Makes the draws repeatable.
        zoom: Each axis is scaled by its own `exp(u)`, with u from `−zoom` to `zoom`.
        flip: Whether to mirror half of the images, left to right. Use it where that keeps the
            class, as on most photographs.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.

    Call arguments:
        images: A batch, or one image.
        training: Whether to perturb. If omitted, the layer perturbs when it is called on its own
            and follows the model when it is inside one.
        warp: Multiplies `distortion`, `translation`, `sigma` and `zoom` for this call.

    Example:

    >>> tuple(RandomAffineBlur()(keras.random.uniform((8, 28, 28, 1))).shape)
    (8, 28, 28, 1)

    Reference: [Roy et al., 2019](https://arxiv.org/abs/1903.03215)
    """

    # A `Trainer` clears this where labels depend on the position of the pixels.
    moves_pixels = True

    def __init__(
        self,
        distortion: float = 0.1,
        translation: float = 0.08,
        sigma: float | Sequence[float] = (0.0, 1.0),
        seed: int | None = None,
        *,
        zoom: float = 0.0,
        flip: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, data_format, **kwargs)
        self.distortion = validation.check_number("distortion", distortion, high=1)
        self.translation = validation.check_number("translation", translation, high=1)
        self.zoom = validation.check_number("zoom", zoom, high=1)
        self.flip = flip
        self.sigma = validation.check_interval("sigma", sigma, high=32)

    def call(self, images: Tensor, training: bool | None = None, warp: float = 1.0) -> Tensor:
        if not self.is_active(training):
            return ops.cast(images, self.compute_dtype)
        perturbed = self.apply_channels_last(lambda batch: self._augment_batch(batch, warp), images)
        return ops.cast(perturbed, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "distortion": self.distortion,
            "translation": self.translation,
            "sigma": self.sigma,
            "zoom": self.zoom,
            "flip": self.flip,
        }

    def draw_parameters(self, count: Tensor, warp: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        # The matrices and the shifts of `affine_warp`, and the sigmas of `gaussian_blur`.
        matrices = ops.eye(2, dtype="float32") + warp * self.draw_normal(
            (count, 2, 2), self.distortion
        )
        shifts = warp * self.draw_uniform((count, 2), -self.translation, self.translation)
        sigmas = warp * self.draw_uniform((count,), *self.sigma)
        if self.zoom:
            matrices *= ops.exp(warp * self.draw_uniform((count, 2, 1), -self.zoom, self.zoom))
        if self.flip:
            mirror = ops.convert_to_tensor([1.0, -1.0], "float32")
            matrices *= ops.where(self.draw_uniform((count, 1, 1)) < 0.5, mirror, 1.0)
        return matrices, shifts, sigmas

    def _augment_batch(self, images: Tensor, warp: float) -> Tensor:
        parameters = self.draw_parameters(ops.shape(images)[0], warp)
        matrices, shifts, sigmas = (ops.cast(x, images.dtype) for x in parameters)
        if self.moves_pixels:
            images = xla.call_compiled(spatial.affine_warp, images, matrices, shifts)
        if radius := math.ceil(3 * warp * self.sigma[1]):
            return xla.call_compiled(spatial.gaussian_blur, images, sigmas, radius=radius)
        return images
