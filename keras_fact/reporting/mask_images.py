"""Masks as palette images, and as overlays for the report."""

from collections.abc import Iterator

import keras
import numpy as np
from PIL import Image

from keras_fact.backend import to_numpy
from keras_fact.data.image_files import create_image
from keras_fact.data.masks import Example
from keras_fact.models import OutputSpec
from keras_fact.models.tiling import predict_in_tiles
from keras_fact.scoring.masks import predict_masks

MAX_CLASS_COUNT = 255
_COLORS = "00ff66 00aaff ffdd00 ff44cc ff7700 aa77ff ffffff"
_PALETTE = np.insert(np.resize(list(bytes.fromhex(_COLORS)), (255, 3)), 0, 0, axis=0).astype(
    "uint8"
)
_OVERLAY_OPACITY, _OVERLAY_SIZE = 0.55, (384, 384)


def create_mask_image(mask: np.ndarray) -> Image.Image:
    """Return an image whose palette indices are the classes, with a black background."""
    image = Image.fromarray(mask.astype("uint8"))
    image.putpalette(_PALETTE.tobytes())
    return image


def create_overlay(pixels: np.ndarray, mask: np.ndarray) -> Image.Image:
    opacity = _OVERLAY_OPACITY * (mask > 0)[..., None]
    image = create_image(
        (pixels + opacity * (_PALETTE[mask.astype("uint8")] - 1.0 * pixels)).astype("uint8")
    )
    image.thumbnail(_OVERLAY_SIZE)
    return image


def predict_file_masks(
    model: keras.Model, images: Iterator[np.ndarray], sizes: Iterator[tuple[int, int]] | None
) -> Iterator[np.ndarray]:
    """Yield each image's mask. If the images were resized, `sizes` are those of their files."""
    if sizes is None:
        yield from predict_masks(model, (Example(image, None) for image in images))
        return
    spec = OutputSpec.from_model(model)
    for outputs, size in zip(predict_in_tiles(model, images), sizes, strict=True):
        # Interpolating the probabilities gives smooth edges. One class at a time bounds the memory.
        mask, highest = np.zeros(size, "uint8"), np.full(size, -1, "float32")
        for index, plane in enumerate(
            np.moveaxis(to_numpy(spec.to_probabilities(outputs[None]))[0], 2, 0)
        ):
            resized = np.asarray(
                Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
            )
            mask[resized > highest] = index
            np.maximum(highest, resized, out=highest)
        yield mask
