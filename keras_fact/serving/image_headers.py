"""The headers of JPEG, PNG and WebP files, parsed in a TensorFlow graph. No built-in op does it."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_APP1, _START_OF_SCAN, _PADDING = 0xFFE1, 0xFFDA, 0xFFFF
_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_IFD_ENTRY_SIZE = 12
_XMP_ORIENTATION = r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*$'


class ImageHeader(NamedTuple):
    """Scalar tensors that describe a file.

    Attributes:
        pixel_count: Its height times its width.
        is_animated: Whether it has several frames.
        is_transparent: Whether a PNG has an alpha channel or a transparent color.
        exif_offset: The position of its EXIF data, or the file's size if it has none.
    """

    pixel_count: tf.Tensor
    is_animated: tf.Tensor
    exif_offset: tf.Tensor
    is_transparent: tf.Tensor


class ByteReader:
    """Reads the bytes of a file. Past the end of a damaged one, the last byte repeats."""

    def __init__(self, contents: tf.Tensor) -> None:
        self.contents = contents
        self._bytes = tf.io.decode_raw(contents + "\0", tf.uint8)
        self.size = tf.size(self._bytes, tf.int64) - 1

    def read_integer(
        self, offset: tf.Tensor, width: int, little_endian: tf.Tensor = False
    ) -> tf.Tensor:
        """Return the unsigned integer of `width` bytes at each `offset`."""
        indices = tf.range(width, dtype=tf.int64)
        positions = tf.minimum(tf.cast(offset, tf.int64)[..., None] + indices, self.size)
        digits = tf.cast(tf.gather(self._bytes, positions), tf.int64)
        return tf.reduce_sum(digits * 256 ** tf.where(little_endian, indices, indices[::-1]), -1)

    def matches(self, offset: tf.Tensor, expected: bytes) -> tf.Tensor:
        return tf.equal(self.read_integer(offset, len(expected)), int.from_bytes(expected))

    def find_chunk(
        self,
        start: int,
        is_match: Callable[[tf.Tensor], tf.Tensor],
        get_size: Callable[[tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        """Return the offset of the first chunk that `is_match`, or else one past the end."""
        return tf.while_loop(
            lambda offset: (offset < self.size) & ~is_match(offset),
            lambda offset: [offset + get_size(offset)],
            [tf.constant(start, tf.int64)],
        )[0]


def read_jpeg_header(file: ByteReader) -> ImageHeader:
    def is_exif(offset: tf.Tensor) -> tf.Tensor:
        return tf.equal(file.read_integer(offset, 2), _APP1) & file.matches(
            offset + 4, _EXIF_PREFIX
        )

    def get_size(offset: tf.Tensor) -> tf.Tensor:
        marker = file.read_integer(offset, 2)
        size = tf.where(
            tf.equal(marker, _PADDING), tf.ones_like(marker), 2 + file.read_integer(offset + 2, 2)
        )
        return tf.where((marker < 0xFF00) | tf.equal(marker, _START_OF_SCAN), file.size, size)

    shape = tf.image.extract_jpeg_shape(file.contents, tf.int64)
    exif_offset = file.find_chunk(2, is_exif, get_size) + 4
    return ImageHeader(shape[0] * shape[1], tf.constant(False), exif_offset, tf.constant(False))


def read_png_header(file: ByteReader) -> ImageHeader:
    def find(name: bytes) -> tf.Tensor:
        return file.find_chunk(
            8, lambda at: file.matches(at + 4, name), lambda at: 12 + file.read_integer(at, 4)
        )

    # Each dimension is capped, so that their product cannot overflow.
    pixel_count = tf.reduce_prod(tf.minimum(file.read_integer([16, 20], 4), 2**30))
    is_transparent = (file.read_integer(25, 1) >= 4) | (find(b"tRNS") < file.size)
    is_animated = file.read_integer(find(b"acTL") + 8, 4) > 1
    return ImageHeader(pixel_count, is_animated, find(b"eXIf") + 8, is_transparent)


def read_webp_header(file: ByteReader) -> ImageHeader:
    def find(name: bytes) -> tf.Tensor:
        return file.find_chunk(
            12,
            lambda at: file.matches(at, name),
            lambda at: 8 + (file.read_integer(at + 4, 4, True) + 1) // 2 * 2,
        )

    extended = file.read_integer([24, 27], 3, True) + 1
    lossless = file.read_integer(21, 4, True) // tf.constant([1, 2**14], tf.int64) % 2**14 + 1
    lossy = file.read_integer([26, 28], 2, True) % 2**14
    size = tf.where(file.matches(12, b"VP8L"), lossless, lossy)
    size = tf.where(file.matches(12, b"VP8X"), extended, size)
    return ImageHeader(
        tf.reduce_prod(size), find(b"ANIM") < file.size, find(b"EXIF") + 8, tf.constant(False)
    )


def read_orientation(file: ByteReader, exif_offset: tf.Tensor) -> tf.Tensor:
    """Return the EXIF orientation, or else the XMP one: 1 to 8, or 0 if the file has neither."""
    start = exif_offset + len(_EXIF_PREFIX) * tf.cast(
        file.matches(exif_offset, _EXIF_PREFIX), tf.int64
    )
    is_little_endian = file.matches(start, b"II")
    directory = start + file.read_integer(start + 4, 4, is_little_endian)
    entry_count = file.read_integer(directory, 2, is_little_endian)
    entries = directory + 2 + _IFD_ENTRY_SIZE * tf.range(entry_count)
    is_orientation = tf.equal(file.read_integer(entries, 2, is_little_endian), _ORIENTATION_TAG)
    values = tf.boolean_mask(file.read_integer(entries + 8, 2, is_little_endian), is_orientation)

    def read_xmp() -> tf.Tensor:
        digit = tf.strings.regex_replace(file.contents, _XMP_ORIENTATION, r"\1")
        digit = tf.where(tf.equal(tf.strings.length(digit), 1), digit, "0")
        return tf.strings.to_number(digit, tf.int64)

    return tf.cond(tf.size(values) > 0, lambda: values[0], read_xmp)
