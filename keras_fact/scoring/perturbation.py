"""Augmented copies of a sample, in a form that the model takes."""

from typing import Any

import keras
import numpy as np

from keras_fact.backend import to_numpy
from keras_fact.layers import RandomAffineBlur
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.models import inference, inspection


def perturb_images(
    model: keras.Model,
    images: np.ndarray,
    augmenter_class: type[ImageAugmenter] = RandomAffineBlur,
    references: np.ndarray | None = None,
    **settings: Any,
) -> np.ndarray:
    """Return one seeded draw of `augmenter_class(**settings)`, in the dtype of `images`.

    `references` are the partners of a `FourierAmplitudeMix`.
    """
    shape = (None, *images.shape[1:])
    data_format = inspection.infer_data_format(inspection.unwrap_trainer(model), shape)
    arguments: dict = {"seed": 0, "data_format": data_format, "dtype": "float32", **settings}
    augmenter = augmenter_class(**arguments)
    extra_inputs = () if references is None else (references,)
    is_integer = images.dtype.kind in "iu"

    def perturb_batch(batch: np.ndarray) -> np.ndarray:
        copies = to_numpy(augmenter(batch, *extra_inputs, training=True))
        if not is_integer:
            return copies
        return copies.round().clip(np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)

    dtype = images.dtype.name if is_integer else "float32"
    return inference.map_batches(perturb_batch, images, inference.choose_batch_size(images), dtype)
