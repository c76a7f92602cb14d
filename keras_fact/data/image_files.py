"""Decoding of image files, as cameras and editors save them, to uint8 pixels of one size."""

import contextlib
import dataclasses
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from keras_fact.data.disk_array import DiskArray
from keras_fact.models import PreprocessingSpec

MAX_PIXEL_COUNT = 80_000_000
BIT_DEPTHS = (8, 10, 12, 14, 16)
# Some of Pillow's other formats start external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_FILES_PER_TASK, _MAX_CHUNK_SIZE, _CHUNK_BYTES = 16, 512, 2**27
# More than one unreadable file in 20 is likely a fault of the whole domain.
_FILES_PER_SKIP, _MIN_SKIP_LIMIT = 20, 3
_SMALL_FILE_SIZE = 4096
_MAX_REPORTED_ERRORS = 10
_TIFF_SUBFILE_TYPE = 254


class ImageDecoder:
    """Decodes any of one domain's `files`, on all cores, with one bit depth for them all.

    Attributes:
        applied_spec: `spec`, with the bit depth that was applied to any 16-bit files so far.
    """

    def __init__(self, files: Sequence[str], spec: PreprocessingSpec, channels: int) -> None:
        self.shape, self._spec = (*(spec.image_size or ()), channels), spec
        self.chunk_size = min(_MAX_CHUNK_SIZE, _CHUNK_BYTES // math.prod(self.shape) + 1)
        self._thread_count, self._lock = _get_thread_count(files), threading.Lock()
        self._files, self.applied_spec = files, dataclasses.replace(spec, bit_depth=None)

    def decode(self, files: Sequence[str]) -> tuple[np.ndarray, list[str | None]]:
        """Return the images, and for each one that stays black the reason."""
        pixels = np.zeros((len(files), *self.shape), "uint8")
        errors: list[str | None] = [None] * len(files)

        def decode_rows(start: int) -> None:
            for row in range(start, min(start + _FILES_PER_TASK, len(files))):
                try:
                    pixels[row] = self.decode_file(files[row])
                except Exception as error:  # Damaged files raise many exception types.
                    errors[row] = str(error) or type(error).__name__

        with ThreadPoolExecutor(self._thread_count) as executor:
            executor.map(decode_rows, range(0, len(files), _FILES_PER_TASK))
        return pixels, errors

    def decode_file(self, file: str) -> np.ndarray:
        """Return one image. Without a size in the spec, it keeps its own."""
        image = _load_image(file, self._spec, self._get_bit_depth)
        return to_pixels(image, self._spec, self.shape[-1])

    def read_size(self, file: str) -> tuple[int, int]:
        """Return the upright `(height, width)`. It decodes `file`, and so raises if that fails."""
        spec = dataclasses.replace(self._spec, image_size=None)
        return _load_image(file, spec, self._get_bit_depth).size[::-1]

    def _get_bit_depth(self) -> int:
        with self._lock:
            known = self.applied_spec.bit_depth or self._spec.bit_depth
            bit_depth = known or _infer_bit_depth(self._files)
            self.applied_spec = dataclasses.replace(self._spec, bit_depth=bit_depth)
        return bit_depth


def read_images(
    files: Sequence[str], spec: PreprocessingSpec, channels: int, name: str, skip_unreadable: bool
) -> tuple[DiskArray, PreprocessingSpec, list[int]]:
    """Decode each file of the domain `name`. Raise with those that cannot be read, or skip a few.

    Returns:
        The images, `spec` with any bit depth that was applied, and the indices of their files.
    """
    decoder = ImageDecoder(files, spec, channels)
    images = DiskArray(name, decoder.shape, np.dtype("uint8"))
    images.check_free_space(len(files))
    limit = (
        min(max(len(files) // _FILES_PER_SKIP, _MIN_SKIP_LIMIT), len(files) // 2)
        if skip_unreadable
        else 0
    )
    indices: list[int] = []
    failures: list[str] = []
    for start in range(0, len(files), decoder.chunk_size):
        pixels, errors = decoder.decode(files[start : start + decoder.chunk_size])
        rows = [row for row, error in enumerate(errors) if not error]
        images.extend(pixels[rows])
        indices += [start + row for row in rows]
        failures += [f"  {files[row]}: {error}" for row, error in enumerate(errors, start) if error]
        if len(failures) > max(limit, _MAX_REPORTED_ERRORS):
            break
    if len(failures) > limit:
        raise ValueError(
            f"Some images of {name} cannot be read. Remove them, or save them again as JPEG or "
            "PNG:\n" + "\n".join(failures[:_MAX_REPORTED_ERRORS])
        )
    if failures:
        message = f"Leaving out the images of {name} that cannot be read:\n"
        warnings.warn(message + "\n".join(failures), stacklevel=2)
    return images, decoder.applied_spec, indices


@contextlib.contextmanager
def open_image(file: str) -> Iterator[Image.Image]:
    """Yield the image in `file`, not yet decoded. Raise if it is too large or animated."""
    with Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXEL_COUNT:
            raise ValueError(
                f"{image.width}×{image.height} is over the limit of {MAX_PIXEL_COUNT:,} pixels. "
                "Scale it down."
            )
        # The other frames of an MPO file, and a TIFF's reduced-resolution pages, are previews.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            tags = (getattr(frame, "tag_v2", {}) for frame in ImageSequence.Iterator(image))
            if (count := sum(not tag.get(_TIFF_SUBFILE_TYPE, 0) & 1 for tag in tags)) > 1:
                raise ValueError(f"it has {count} pages or frames. Save each as a separate file.")
            image.seek(0)
        yield image


def create_image(pixels: np.ndarray) -> Image.Image:
    """Return uint8 `pixels` of shape `(height, width, channels)` as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def to_pixels(image: Image.Image, spec: PreprocessingSpec, channels: int) -> np.ndarray:
    """Return an 8-bit `image` as gray or RGB, on white where it is transparent, and resized."""
    height, width = spec.image_size or image.size[::-1]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 or image.mode == "L" else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if spec.resize_mode == "crop":
        crop_height = max(min(image.height, image.width * height // width), 1)
        crop_width = max(min(image.width, image.height * width // height), 1)
        top, left = (image.height - crop_height) // 2, (image.width - crop_width) // 2
        image = image.crop((left, top, left + crop_width, top + crop_height))
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return np.broadcast_to(pixels.reshape(height, width, -1), (height, width, channels))


def _get_thread_count(files: Sequence[str]) -> int:
    """Return 1 for small files, whose time is spent in Python, where threads only contend."""
    sample = files[:: len(files) // 16 + 1]
    is_small = all(os.path.isfile(x) and os.path.getsize(x) < _SMALL_FILE_SIZE for x in sample)
    return 1 if is_small else os.cpu_count() or 1


def _load_image(
    file: str, spec: PreprocessingSpec, get_bit_depth: Callable[[], int]
) -> Image.Image:
    """Return the upright image in `file`, with 8 bits per channel."""
    with open_image(file) as image:
        if not _has_wide_samples(image):
            # A large JPEG decodes much faster at a fraction of its size.
            image.draft(None, (4 * max(spec.image_size or image.size),) * 2)
            return apply_orientation(image)
        values, alpha = _read_wide_samples(image)
    if (largest := int(values.max())) >> (bit_depth := get_bit_depth()):
        raise ValueError(
            f"its values reach {largest}, over `bit_depth={bit_depth}`. Pass a larger `bit_depth`."
        )
    pixels = np.dstack([(values >> (bit_depth - 8)).astype("uint8"), *alpha])
    return create_image(pixels)


def apply_orientation(image: Image.Image) -> Image.Image:
    """Decode `image`, and turn it upright in place."""
    image.load()
    # Serving cannot read this nonstandard, compressed copy of the EXIF data.
    image.info.pop("Raw profile type exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _get_raw_mode(image: Image.Image) -> str:
    tiles: Any = getattr(image, "tile", None)
    return (
        str(tiles[0].args if isinstance(tiles[0].args, str) else tiles[0].args[0]) if tiles else ""
    )


def _has_wide_samples(image: Image.Image) -> bool:
    is_wide_color = image.format in ("PNG", "TIFF") and ";16" in _get_raw_mode(image)
    return is_wide_color or image.mode.startswith(("I", "F"))


def _read_wide_samples(image: Image.Image) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the integer color values, and a list that holds the 8-bit alpha channel, if any."""
    raw_mode = _get_raw_mode(image)
    file = getattr(image, "filename", "")
    values = np.asarray(apply_orientation(image))
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("its pixels are floats, negative or over 16 bits, with no standard range.")
    if values.ndim == 2:
        key = image.info.get("transparency")
        return values, [] if key is None else [np.where(values == key, 0, 255).astype("uint8")]
    color, low_bytes = values[..., :3].astype("uint16") << 8, np.zeros_like(values)
    if raw_mode.startswith("RGB"):
        # Pillow keeps the high byte of a color sample. With the opposite byte order, the low one.
        is_big_endian = raw_mode.endswith("B") or (raw_mode[-1], sys.byteorder) == ("N", "big")
        swapped = raw_mode[:-1] + ("L" if is_big_endian else "B")
        copy: Any = Image.open(file, formats=_FORMATS)
        with copy:
            copy.tile = [
                x._replace(args=swapped if isinstance(x.args, str) else (swapped, *x.args[1:]))
                for x in copy.tile
            ]
            low_bytes = np.asarray(apply_orientation(copy))
    return color | low_bytes[..., :3], [values[..., 3]] if image.mode == "RGBA" else []


def _infer_bit_depth(files: Sequence[str]) -> int:
    """Return the fewest bits that hold every value of the files with wide samples."""
    bit_count = 0
    for file in files:
        # Decoding reports a damaged file.
        with contextlib.suppress(Exception), open_image(file) as image:
            if _has_wide_samples(image):
                bit_count = max(bit_count, int(_read_wide_samples(image)[0].max()).bit_length())
        if bit_count > BIT_DEPTHS[-2]:
            break
    return min(depth for depth in BIT_DEPTHS if depth >= bit_count)
