"""Per-pixel outputs for images of any size, in tiles where those give the same outputs."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_fact.backend import keras_internals, to_numpy
from keras_fact.models import inference
from keras_fact.models.output_spec import create_probe_images, get_input_shape

_TILE_SIZE = 640
# Outputs within the margin of a tile's inner edge lack context, and are discarded. This is the
# margin of a model with a fixed input size. For any other, it is measured.
_FIXED_SIZE_MARGIN = 64
# A model that needs more context than this runs on whole images.
_MAX_MARGIN = 512
# Strides in parallel branches inflate the product of all strides, so its divisors in this range
# are tested.
_TESTED_MULTIPLES = range(64, 2049)
_PIXELS_PER_BATCH = 2**20


class _AxisSplit(NamedTuple):
    """How one axis of an image is padded and divided into overlapping tiles."""

    padded_length: int
    tile_length: int
    margin: int


def find_size_multiple(model: keras.Model) -> int:
    """Return a number of which `model` accepts every multiple as a height or a width."""
    layers = keras_internals.flatten_layers(model)
    downsampling = (
        x for x in layers if hasattr(x, "strides") and "Transpose" not in type(x).__name__
    )
    product = math.prod(int(np.max(x.strides or 1)) for x in downsampling)
    for multiple in (x for x in _TESTED_MULTIPLES if product % x == 0):
        # No common stride divides 7. A skip connection raises on a size that it does not accept.
        shape = None, 7 * multiple, 7 * multiple, get_input_shape(model)[-1]
        with contextlib.suppress(ValueError):
            if model.compute_output_spec(keras.KerasTensor(shape)).shape[1:3] == shape[1:3]:
                return multiple
    return min(product, _TESTED_MULTIPLES.start)


def predict_in_tiles(
    model: keras.Model,
    images: Iterable[np.ndarray],
    reduce: Callable[[np.ndarray], np.ndarray] = lambda outputs: outputs,
) -> Iterator[np.ndarray]:
    """Yield the outputs for each `(height, width, channels)` image, at its own size.

    `reduce` maps a batch of outputs to what is kept of each pixel.
    """
    multiple, fixed_size = find_size_multiple(model), get_input_shape(model)[1:3]
    measured_margins: dict[int, int | None] = {}

    def split_axis(image: np.ndarray, axis: int) -> _AxisSplit:
        if tile := fixed_size[axis]:
            return _AxisSplit(
                max(image.shape[axis], tile), tile, min(_FIXED_SIZE_MARGIN, tile // 4)
            )
        length = _round_up(image.shape[axis], multiple)
        if length > _TILE_SIZE and axis not in measured_margins:
            measured_margins[axis] = _measure_margin(model, image, axis, multiple)
        if (margin := measured_margins.get(axis)) is None:
            return _AxisSplit(length, length, 0)
        tile = _round_up(max(_TILE_SIZE, 4 * margin), multiple)
        return _AxisSplit(length, min(tile, length), margin)

    for shape, group in itertools.groupby(images, lambda image: image.shape):
        for batch in itertools.batched(group, max(_PIXELS_PER_BATCH // math.prod(shape[:2]), 1)):
            splits = [split_axis(batch[0], axis) for axis in range(2)]
            yield from _predict_batch(model, np.stack(batch), splits, reduce)


def _round_up(length: int, multiple: int) -> int:
    return length + -length % multiple


def _measure_margin(model: keras.Model, image: np.ndarray, axis: int, multiple: int) -> int | None:
    """Return how far along `axis` a pixel affects the outputs, or `None` if beyond `_MAX_MARGIN`.

    It compares the outputs for a strip of noise with those after a band in its middle is changed.
    Normalization or pooling over the whole image changes all of them.
    """
    start, band = _round_up(_MAX_MARGIN, multiple), _round_up(_FIXED_SIZE_MARGIN, multiple)
    size = [length or band for length in get_input_shape(model)[1:3]]
    size[axis] = 2 * start + band
    peak = float(image.max()) or 1.0
    probes = np.repeat(peak / 2 * create_probe_images((1, *size, image.shape[-1])), 2, axis=0)
    np.moveaxis(probes[1], axis, 0)[start : start + band] = peak
    outputs = to_numpy(inference.call_classifier(model, probes))
    changed = np.nonzero(~np.isclose(outputs[0], outputs[1], atol=0))[axis]
    reach = int(np.max([start - changed, changed + 1 - start - band], initial=0))
    return _round_up(reach, multiple) if reach < _MAX_MARGIN else None


def _predict_batch(
    model: keras.Model,
    images: np.ndarray,
    splits: Sequence[_AxisSplit],
    reduce: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    size = images.shape[1:3]
    padded, tile, margins = map(list, zip(*splits, strict=True))
    padding = [(0, new - old) for new, old in zip(padded, size, strict=True)]
    images = np.pad(images, [(0, 0), *padding, (0, 0)], "symmetric")
    starts = [
        [*range(0, total - length, max(length - 2 * margin, 1)), total - length]
        for total, length, margin in splits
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
