"""Per-pixel outputs for images of any size, in memory that does not grow with the network."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import keras
import numpy as np

from keras_fact.backend import keras_internals
from keras_fact.models import inference
from keras_fact.models.output_spec import get_input_shape

# Each tile's outputs within the margin of an inner edge are discarded, as they lack context.
_TILE_SIZE, _MARGIN = 640, 64
_PIXELS_PER_BATCH = 2**20


def find_size_multiple(model: keras.Model) -> int:
    """Return a number of which `model` accepts every multiple as a height or a width."""
    layers = keras_internals.flatten_layers(model)
    downsampling = (
        x for x in layers if hasattr(x, "strides") and "Transpose" not in type(x).__name__
    )
    # Parallel branches count the same stride twice, and no common network exceeds the margin.
    return min(math.prod(int(np.max(x.strides or 1)) for x in downsampling), _MARGIN)


def predict_in_tiles(
    model: keras.Model,
    images: Iterable[np.ndarray],
    reduce: Callable[[np.ndarray], np.ndarray] = lambda outputs: outputs,
) -> Iterator[np.ndarray]:
    """Yield the outputs for each `(height, width, channels)` image, at its own size.

    `reduce` maps a batch of outputs to what is kept of each pixel.
    """
    for shape, group in itertools.groupby(images, lambda image: image.shape):
        for batch in itertools.batched(group, max(_PIXELS_PER_BATCH // math.prod(shape[:2]), 1)):
            yield from _predict_batch(model, np.stack(batch), reduce)


def _predict_batch(
    model: keras.Model, images: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    size, multiple = images.shape[1:3], find_size_multiple(model)
    rounded = [length + -length % multiple for length in size]
    fixed = get_input_shape(model)[1:3]
    tile = [
        own or min(x, _TILE_SIZE - _TILE_SIZE % multiple)
        for own, x in zip(fixed, rounded, strict=True)
    ]
    padded = [
        max(x if own else y, t) for own, x, y, t in zip(fixed, size, rounded, tile, strict=True)
    ]
    padding = [(0, new - old) for new, old in zip(padded, size, strict=True)]
    images = np.pad(images, [(0, 0), *padding, (0, 0)], "symmetric")
    margins = [min(_MARGIN, length // 4) for length in tile]
    starts = [
        [*range(0, total - length, length - 2 * margin), total - length]
        for total, length, margin in zip(padded, tile, margins, strict=True)
    ]
    result = None
    corners = itertools.product(range(len(images)), *starts)
    for batch in itertools.batched(corners, max(_PIXELS_PER_BATCH // math.prod(tile), 2)):
        tiles = [images[i, top : top + tile[0], left : left + tile[1]] for i, top, left in batch]
        # oneDNN is very slow on a single image.
        tiles *= 2 if len(tiles) == 1 else 1
        outputs = inference.predict_outputs(model, np.stack(tiles), len(tiles))
        if list(outputs.shape[1:3]) != tile:
            raise ValueError(
                f"The model maps images of {tile} to outputs of {list(outputs.shape[1:3])}. End it "
                "with a layer that restores the size, such as `UpSampling2D`."
            )
        for (index, top, left), x in zip(batch, reduce(outputs), strict=False):
            if result is None:
                result = np.empty((len(images), *padded, *x.shape[2:]), x.dtype)
            # Later tiles overwrite the far margins of earlier ones.
            row, column = (
                margin * (start > 0) for margin, start in zip(margins, (top, left), strict=True)
            )
            result[index, top + row : top + tile[0], left + column : left + tile[1]] = x[
                row:, column:
            ]
    assert result is not None
    return result[:, : size[0], : size[1]]
