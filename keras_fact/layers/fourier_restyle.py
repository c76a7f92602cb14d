"""FACT's default augmentation."""

from typing import Any

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor, xla
from keras_fact.layers.fourier_amplitude_mix import FourierAmplitudeMix
from keras_fact.ops import style


@keras.saving.register_keras_serializable(package="keras_fact")
class FourierRestyle(FourierAmplitudeMix):
    """Mixes amplitudes like `FourierAmplitudeMix`, then adds styles that no partner has.

    Mixing only interpolates between the batch's styles. So some images are then reduced to dark
    outlines on a light background, and all are restyled as by `RandomWarpStyle`. Shapes stay fixed.

    Args:
        outlines: The fraction of the images that are reduced to their outlines.
        filtering: As for `RandomWarpStyle`.
        contrast: Likewise.
        factor: As for `FourierAmplitudeMix`, whose other arguments it takes too.

    Example:

    >>> tuple(FourierRestyle()(keras.random.uniform((8, 32, 32, 3))).shape)
    (8, 32, 32, 3)
    """

    def __init__(
        self, outlines: float = 0.33, filtering: float = 0.5, contrast: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.outlines = validation.check_number("outlines", outlines, high=1)
        self.filtering = validation.check_number("filtering", filtering, high=1)
        self.contrast = validation.check_number("contrast", contrast, high=4)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "outlines": self.outlines,
            "filtering": self.filtering,
            "contrast": self.contrast,
        }

    def _postprocess(self, mixed: Tensor) -> Tensor:
        def restyle_batch(images: Tensor) -> Tensor:
            is_outlined = self.draw_uniform((ops.shape(images)[0],)) < self.outlines
            outlines = xla.call_compiled(style.extract_outlines, images)
            images = style.select_images(is_outlined, outlines, images)
            return self.apply_random_style(images, self.filtering, self.contrast)

        return super()._postprocess(self.apply_channels_last(restyle_batch, mixed))
