"""What the pixels of mask files mean, decided once for all the files of a dataset."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_fact.data import image_files
from keras_fact.data.classes import format_names
from keras_fact.data.masks import IGNORED_LABEL

# In a gray mask, a value from here on is a brightness and not a class index.
_MAX_GRAY_INDEX = 100
# JPEG blurs the edges of a black and white mask. More gray pixels than this are other classes.
_MAX_JPEG_GRAY_FRACTION = 0.05
_BLACK, _WHITE = "#000000", "#ffffff"


class MaskContents(NamedTuple):
    """The values that one mask uses, and the color of each index if it has a palette."""

    values: set[int]
    palette: list[str]


def read_mask(file: str) -> tuple[np.ndarray, list[str]]:
    """Return the `(height, width)` palette indices or gray values of `file`, and any palette."""
    with image_files.open_image(file) as image:
        image_files.apply_orientation(image)
        colors = bytes(image.getpalette() or ()) if image.mode == "P" else b""
        # The palettes of all files stay in memory, so they share their strings.
        palette = [sys.intern(f"#{color}") for color in colors.hex(" ", 3).split()]
        # Optimizers store a mask of 0 and 255 as a palette, which may start with white.
        if sorted(palette) not in ([], [_WHITE], [_BLACK, _WHITE]):
            return np.asarray(image, "int32"), palette
        is_lossy = image.format == "JPEG"
        converted = image.convert("RGBA") if image.mode in ("1", "P") else image
        pixels = np.atleast_3d(np.asarray(converted))
    values = pixels[..., 0].astype("int32")
    if is_lossy:
        is_gray = (values > 63) & (values < 192)
        if is_gray.mean() > _MAX_JPEG_GRAY_FRACTION or 0 < values.max() < 128:
            raise ValueError("JPEG changes class indices. Save it as PNG.")
        return 255 * (values > 127).astype("int32"), []
    if pixels.shape[2] > 2 and np.ptp(pixels[..., :3], axis=2).any():
        raise ValueError("it has colors. Save it as a palette PNG, or as gray class indices.")
    alpha = pixels[..., -1]
    if pixels.shape[2] in (2, 4) and alpha.min() < 255 and ((alpha > 0) != (values > 0)).any():
        raise ValueError(
            "its alpha channel and its gray values mark different regions. Save the classes as "
            "gray values, without transparency."
        )
    if len(levels := np.setdiff1d(values[(values >= _MAX_GRAY_INDEX) | (values < 0)], [255])):
        raise ValueError(
            f"it has the gray level {levels[0]}. Use class indices from 0, or only 0 and 255, and "
            "resize masks without interpolation."
        )
    return values, []


def infer_label_of_255(masks: Mapping[str, MaskContents], declared_class_count: int) -> int:
    """Return 1 if 255 is the foreground, or `IGNORED_LABEL`. Raise if the files disagree."""
    indexed = [file for file, mask in masks.items() if mask.values - {0, 255}]
    two_level = [file for file, mask in masks.items() if mask.values - {0} == {255}]
    ignoring_count = sum(255 in masks[file].values for file in indexed)
    if declared_class_count > 2 or ignoring_count >= len(two_level):
        return IGNORED_LABEL
    if indexed:
        raise ValueError(
            "The masks mix two encodings, so 255 may be the foreground or an ignored pixel. "
            f"{len(two_level)} have no value but 0 and 255: {format_names(two_level)}. "
            f"{len(indexed)} have class indices: {format_names(indexed)}. Save all as class "
            "indices. If 255 is ignored and there are three classes or more, pass `class_names`."
        )
    return 1


def check_palettes(masks: Mapping[str, MaskContents]) -> None:
    """Raise unless each index has one color in all files, and each color one index."""
    first_uses: dict[int | str, tuple[int | str, str]] = {}
    for file, (values, palette) in masks.items():
        for index in sorted(values.intersection(range(len(palette)))):
            color = palette[index]
            # A palette may repeat a color, which its first index then represents.
            uses: dict[int | str, int | str] = {index: color, color: palette.index(color)}
            for key, value in uses.items():
                expected, other = first_uses.setdefault(key, (value, file))
                if value != expected:
                    raise ValueError(
                        f"The palettes of {other} and {file} differ: the second gives {color} the "
                        f"index {index}. Save all masks with one palette, or as gray class indices."
                    )
