import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import keras_fact as kf
from keras_fact.models.metadata import PreprocessingSpec
from tests.helpers import encode_wide_png

tf = pytest.importorskip("tensorflow")
from keras_fact.serving import decoding  # noqa: E402
from tests.serving.images import (  # noqa: E402
    create_smooth_image,
    decode_file,
    encode_image,
    encode_oriented_jpeg,
)

PIXELS = (
    np.random.default_rng(0).integers(1, 256, (8, 12, 3), "uint8") * (np.arange(12) > 3)[:, None]
)
IMAGE = Image.fromarray(PIXELS)
ROTATION_EXIF = Image.Exif()
ROTATION_EXIF[0x0112] = 6
XMP = b'\xff\n<rdf:Description tiff:Orientation="8"/>'


FILES = {
    "transparent color": encode_image(IMAGE, "PNG", transparency=(0, 0, 0)),
    "transparent gray": encode_image(IMAGE.convert("L"), "PNG", transparency=0),
    "transparent index": encode_image(IMAGE.quantize(9), "PNG", transparency=2),
    "4-bit palette": encode_image(IMAGE.quantize(9), "PNG"),
    "one bit": encode_image(IMAGE.convert("1"), "PNG"),
    "PNG with EXIF": encode_image(IMAGE, "PNG", exif=ROTATION_EXIF),
    "WebP with EXIF": encode_image(IMAGE, "WEBP", exif=ROTATION_EXIF, lossless=True),
    "WebP with XMP": encode_image(IMAGE, "WEBP", xmp=XMP, lossless=True),
    "JPEG with XMP": encode_image(IMAGE, "JPEG", xmp=XMP, subsampling=0),
    "JPEG with both": encode_image(IMAGE, "JPEG", exif=ROTATION_EXIF, xmp=XMP),
    "12-bit gray": encode_image(Image.fromarray(16 * np.uint16(PIXELS[..., 0])), "PNG"),
    "10-bit color": encode_wide_png(4 * np.uint16(PIXELS)),
}


@pytest.mark.parametrize("resize_mode", ["squash", "crop"])
@pytest.mark.parametrize("name", FILES)
def test_serving_and_the_reader_give_the_same_pixels(name, resize_mode, tmp_path):
    (tmp_path / "1.png").write_bytes(FILES[name])
    dataset = kf.data.from_folders(tmp_path, (6, 7), resize_mode=resize_mode)
    served = decoding.decode_image(tf.constant(FILES[name]), dataset.preprocessing, 3)
    np.testing.assert_allclose(served, next(iter(dataset)), atol=2)


@pytest.mark.parametrize(
    ("contents", "bit_depth", "message"),
    [
        (b"", None, "JPEG, PNG or WebP"),
        (encode_image(IMAGE.quantize(9), "BMP"), None, "JPEG, PNG or WebP"),
        (
            encode_image(IMAGE, "PNG", save_all=True, append_images=[IMAGE.rotate(9)]),
            None,
            "frames",
        ),
        (
            encode_image(IMAGE, "WEBP", save_all=True, append_images=[IMAGE.rotate(9)]),
            None,
            "frames",
        ),
        (FILES["12-bit gray"], None, "part of its range"),
        (FILES["12-bit gray"], 10, "over the model's 10 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_would_differ_from_training_are_refused(contents, bit_depth, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        decoding.decode_image(tf.constant(contents), PreprocessingSpec(bit_depth=bit_depth), 3)


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("JPEG", {}),
        ("PNG", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("WEBP", {"xmp": b"x"}),
    ],
)
def test_the_pixel_limit_is_exact_for_each_header(file_format, options, monkeypatch):
    contents = tf.constant(encode_image(IMAGE, file_format, **options))
    monkeypatch.setattr(decoding, "MAX_PIXEL_COUNT", 96)
    assert decoding.decode_image(contents, PreprocessingSpec(), 3).shape == (8, 12, 3)
    monkeypatch.setattr(decoding, "MAX_PIXEL_COUNT", 95)
    with pytest.raises(tf.errors.InvalidArgumentError, match="over the limit"):
        decoding.decode_image(contents, PreprocessingSpec(), 3)


def assert_decodes_like_pillow(file):
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))
    np.testing.assert_allclose(np.int32(decode_file(tf.constant(file), 3)), expected, atol=6)


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied(orientation, endian):
    assert_decodes_like_pillow(encode_oriented_jpeg(orientation, endian))


def test_exif_is_found_after_other_segments_and_not_inside_them():
    file, embedded_jpeg = encode_oriented_jpeg(6), encode_oriented_jpeg(3)
    comment = b"\xff\xfe" + (len(embedded_jpeg) + 2).to_bytes(2) + embedded_jpeg
    assert_decodes_like_pillow(file[:2] + comment + b"\xff" + file[2:])


def test_corrupt_exif_is_ignored():
    file = encode_image(create_smooth_image(), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff")
    assert decode_file(tf.constant(file), 3).shape == (16, 24, 3)


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [("L", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("L", "JPEG"), ("CMYK", "JPEG")],
)
def test_non_rgb_modes_decode_like_pillow(mode, file_format):
    assert_decodes_like_pillow(encode_image(create_smooth_image().convert(mode), file_format))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("mode", "file_format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGB", "JPEG"), ("RGB", "WEBP")]
)
def test_serving_matches_the_reader_for_each_mode_and_channel_count(
    mode, file_format, channels, tmp_path
):
    image = create_smooth_image().convert(mode)
    if "A" in mode:
        image.putalpha(create_smooth_image().getchannel(1))
    (tmp_path / "a.png").write_bytes(file := encode_image(image, file_format))
    (expected,) = kf.data.from_folders(tmp_path, (8, 12), channels=channels)
    served = tf.image.resize(decode_file(tf.constant(file), channels), (8, 12), antialias=True)
    np.testing.assert_allclose(served, expected, atol=3)
