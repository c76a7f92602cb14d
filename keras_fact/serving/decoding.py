"""Image files to pixels inside a TensorFlow graph, as `data.image_files` decodes them."""

import functools
from collections.abc import Callable

import tensorflow as tf

from keras_fact.data.image_files import BIT_DEPTHS, MAX_PIXEL_COUNT
from keras_fact.models import PreprocessingSpec
from keras_fact.serving import image_headers

_PNG_BIT_DEPTH_OFFSET = 24


@functools.cache
def trace_decoder(spec: PreprocessingSpec, channels: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return `decode_image` as a graph function. Tracing it takes longer than most models."""
    decode = functools.partial(decode_image, spec=spec, channels=channels)
    return tf.function(decode, input_signature=[tf.TensorSpec((), tf.string)], autograph=False)


def decode_image(contents: tf.Tensor, spec: PreprocessingSpec, channels: int) -> tf.Tensor:
    """Return a JPEG, PNG or WebP file as upright float pixels of 0–255, resized as `spec` says."""
    file = image_headers.ByteReader(contents)
    is_format = [
        file.matches(0, b"\xff\xd8\xff"),
        file.matches(0, b"\x89PNG"),
        file.matches(8, b"WEBP"),
    ]
    check = tf.Assert(tf.reduce_any(is_format), ["Each file must be a JPEG, PNG or WebP image."])
    with tf.control_dependencies([check]):
        format_index = tf.argmax(is_format, output_type=tf.int32)
    header = tf.switch_case(
        format_index,
        [
            lambda: image_headers.read_jpeg_header(file),
            lambda: image_headers.read_png_header(file),
            lambda: image_headers.read_webp_header(file),
        ],
    )
    size_error = f"An image is over the limit of {MAX_PIXEL_COUNT:,} pixels. Scale it down."
    checks = [
        tf.Assert(header.pixel_count <= MAX_PIXEL_COUNT, [size_error]),
        tf.Assert(~header.is_animated, ["An image has several frames. Send each as its own file."]),
    ]
    with tf.control_dependencies(checks):
        is_wide = is_format[1] & file.matches(_PNG_BIT_DEPTH_OFFSET, bytes([16]))
        image = tf.switch_case(
            tf.where(is_wide, 3, tf.where(header.is_transparent, 4, format_index)),
            [
                lambda: tf.io.decode_jpeg(contents, 3, dct_method="INTEGER_ACCURATE"),
                lambda: tf.io.decode_png(contents, 3),
                lambda: tf.io.decode_image(contents, expand_animations=False),
                lambda: _decode_wide_png(contents, spec.bit_depth),
                # An opaque file of under 8 bits would get a nearly transparent fourth channel.
                lambda: tf.io.decode_png(contents, 4),
            ],
        )
    image = _convert_channels(image, channels)
    image = _apply_orientation(image, image_headers.read_orientation(file, header.exif_offset))
    return _resize(tf.ensure_shape(image, (None, None, channels)), spec)


def _decode_wide_png(contents: tf.Tensor, bit_depth: int | None) -> tf.Tensor:
    values = tf.cast(tf.io.decode_png(contents, 4, tf.uint16), tf.int32)
    color, largest = values[..., :3], tf.reduce_max(values[..., :3])
    if bit_depth:
        is_valid = largest < 2**bit_depth
        problem = f"has values over the model's {bit_depth} bits"
    else:
        is_valid = largest >= 2 ** BIT_DEPTHS[-2]
        problem = "uses only part of its range, and the model was trained without such files"
    message = f"A 16-bit image {problem}. Send 8 bits, or export again with its `bit_depth`."
    with tf.control_dependencies([tf.Assert(is_valid, [message])]):
        color //= 2 ** ((bit_depth or 16) - 8)
    return tf.cast(tf.concat([color, values[..., 3:] // 256], axis=-1), tf.uint8)


def _convert_channels(image: tf.Tensor, channels: int) -> tf.Tensor:
    """Convert RGB or RGBA to `channels`. Without an alpha channel, the background is white."""
    image = tf.cast(image, tf.float32)
    color = image[..., :3]
    alpha = tf.minimum(tf.reduce_min(image[..., 3:], axis=-1, keepdims=True), 255)
    if channels == 4:
        return tf.concat([color, alpha], axis=-1)
    color = 255 + (color - 255) * (alpha / 255)
    return tf.round(tf.image.rgb_to_grayscale(color) if channels == 1 else color)


def _apply_orientation(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, orientations))

    image = tf.transpose(image, tf.where(is_among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    return tf.reverse(image, tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0])


def _resize(image: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    if spec.image_size is None:
        return image
    if spec.resize_mode == "crop":
        size, new_size = tf.shape(image)[:2], tf.constant(spec.image_size)
        crop_size = tf.clip_by_value(size[::-1] * new_size // new_size[::-1], 1, size)
        (top, left), (height, width) = tf.unstack((size - crop_size) // 2), tf.unstack(crop_size)
        image = image[top : top + height, left : left + width]
    return tf.image.resize(image, spec.image_size, antialias=spec.antialias)
