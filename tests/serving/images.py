"""Encoded images that the serving tests share."""

import io

import numpy as np
from PIL import Image

from keras_fact.models.metadata import PreprocessingSpec
from keras_fact.serving.decoding import decode_image
from tests.helpers import create_images


def decode_file(file, channels):
    return decode_image(file, PreprocessingSpec(), channels)


def create_smooth_image(height=16, width=24):
    coarse = np.uint8(255 * create_images(1, shape=(2, 3, 3))[0])
    return Image.fromarray(coarse).resize((width, height), Image.BILINEAR)


def encode_image(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_oriented_jpeg(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "maker", 0x0112: orientation, 0x0131: "software"})
    return encode_image(create_smooth_image(), "JPEG", exif=exif, quality=95, subsampling=0)
