"""MEC's strong perturbation."""

from typing import Any

import keras

from keras_fact import validation
from keras_fact.backend import Tensor
from keras_fact.layers.random_affine_blur import RandomAffineBlur


@keras.saving.register_keras_serializable(package="keras_fact")
class RandomWarpStyle(RandomAffineBlur):
    """Warps each image like `RandomAffineBlur`, then changes its colors, texture and contrast.

    Some images are blended with a copy that has passed through a random convolution, which can
    recolor, sharpen or invert it. Where color decides the class, pass `filtering=0`. Pixels may
    have any range, and can leave it. At inference the layer only casts.

    Args:
        filtering: The fraction of the images that get a random convolution.
        contrast: The strength c. Contrast is multiplied by `exp(c·u)`, for u from −1.3 to 0.7, and
            brightness moves by up to c standard deviations.
        zoom: As for `RandomAffineBlur`, whose other arguments it takes too.

    Example:

    >>> tuple(RandomWarpStyle()(keras.random.uniform((8, 28, 28, 3))).shape)
    (8, 28, 28, 3)

    Reference: [Xu et al., 2021](https://arxiv.org/abs/2007.13003), for the random convolutions
    """

    def __init__(
        self,
        filtering: float = 0.5,
        contrast: float = 0.5,
        *,
        zoom: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(zoom=zoom, **kwargs)
        self.filtering = validation.check_number("filtering", filtering, high=1)
        self.contrast = validation.check_number("contrast", contrast, high=4)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filtering": self.filtering, "contrast": self.contrast}

    def _augment_batch(self, images: Tensor, warp: float) -> Tensor:
        return self.apply_random_style(
            super()._augment_batch(images, warp), self.filtering, self.contrast
        )
