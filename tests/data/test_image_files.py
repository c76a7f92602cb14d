import numpy as np
import pytest
from PIL import Image

import keras_fact as kf
from keras_fact.data import image_files
from tests.helpers import encode_wide_png, needs_tensorflow, write_images

pytestmark = needs_tensorflow
COLOR = (200, 100, 50)
GRAY_LEVELS = np.arange(256).reshape(16, 16)


def read_pixels(path, size=16, **options):
    return np.stack(list(kf.data.from_folders(path, size, **options)))


@pytest.mark.parametrize(
    ("bit_depth", "dtype", "file_format"),
    [(8, "int32", "TIFF"), (10, "uint16", "TIFF"), (12, "uint16", "PNG"), (16, "uint16", "PNG")],
)
def test_all_files_of_a_domain_share_the_bit_depth_of_the_brightest(
    bit_depth, dtype, file_format, tmp_path
):
    for name, levels in ("dark.png", GRAY_LEVELS // 8), ("light.png", GRAY_LEVELS):
        image = Image.fromarray((levels << (bit_depth - 8)).astype(dtype))
        write_images(tmp_path, name, image=image, format=file_format)
    np.testing.assert_array_equal(read_pixels(tmp_path)[..., 0], [GRAY_LEVELS // 8, GRAY_LEVELS])


def test_color_files_keep_their_low_bytes_and_a_given_bit_depth_applies(tmp_path):
    levels = np.stack([GRAY_LEVELS, GRAY_LEVELS.T, 255 - GRAY_LEVELS], axis=-1)
    (tmp_path / "1.png").write_bytes(encode_wide_png(16 * levels))
    np.testing.assert_array_equal(read_pixels(tmp_path)[0], levels)
    np.testing.assert_array_equal(read_pixels(tmp_path, bit_depth=14)[0], levels // 4)
    with pytest.raises(ValueError, match="reach 4080, over `bit_depth=10`"):
        read_pixels(tmp_path, bit_depth=10)


@pytest.mark.parametrize("file_format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_file_with_several_frames_is_refused(file_format, tmp_path):
    first, *others = (Image.new("L", (8, 8), level) for level in (10, 100, 200))
    options = {"format": file_format, "save_all": True, "append_images": others}
    with pytest.raises(ValueError, match="3 pages or frames"):
        read_pixels(write_images(tmp_path, "1.png", image=first, **options))


def test_cropping_keeps_the_center(tmp_path):
    write_images(tmp_path, "1.png", image=Image.fromarray(np.uint8(GRAY_LEVELS[:4])))
    np.testing.assert_array_equal(
        read_pixels(tmp_path, 4, resize_mode="crop")[0, ..., 0], GRAY_LEVELS[:4, 6:10]
    )


@pytest.mark.parametrize(
    ("image", "file_format", "expected"),
    [
        (Image.new("RGB", (9, 9), COLOR), "WEBP", COLOR),
        (Image.new("RGB", (900, 900), COLOR), "JPEG", COLOR),
        (Image.new("RGB", (9, 9), COLOR).convert("CMYK"), "JPEG", COLOR),
        (Image.new("RGB", (9, 9), COLOR).quantize(), "GIF", COLOR),
        (Image.new("RGBA", (9, 9), (0, 0, 255, 51)), "PNG", (204, 204, 255)),
        (Image.new("I;16", (9, 9), 100 * 257), "PNG", (100,) * 3),
        (Image.new("1", (9, 9), 1), "PNG", (255,) * 3),
    ],
)
def test_each_format_and_mode_decodes_to_the_expected_color(image, file_format, expected, tmp_path):
    (pixels,) = kf.data.from_folders(
        write_images(tmp_path, "1.jpg", image=image, format=file_format), 4
    )
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (4, 4, 3)), atol=3)


def test_exif_orientation_is_applied(tmp_path):
    pixels, exif = np.arange(6, dtype="uint8").reshape(2, 3), Image.Exif()
    exif[0x0112] = 6
    write_images(tmp_path, "1.png", image=Image.fromarray(pixels), exif=exif)
    (decoded,) = kf.data.from_folders(tmp_path, (3, 2), channels=1)
    np.testing.assert_array_equal(decoded[..., 0], np.rot90(pixels, -1))


def test_the_error_lists_every_corrupt_or_oversized_file(tmp_path, monkeypatch):
    noise = Image.effect_noise((64, 64), 50)
    write_images(tmp_path, "cut.jpg", "good.jpg", image=noise, format="JPEG")
    write_images(tmp_path, "huge.png", image=Image.new("L", (100, 100)))
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    (tmp_path / "empty.png").touch()
    monkeypatch.setattr(image_files, "MAX_PIXEL_COUNT", 5000)
    with pytest.raises(
        ValueError, match=r"(?s)cut.jpg.*empty.png.*huge.png: 100×100 is over"
    ) as raised:
        kf.data.from_folders(tmp_path, 4)
    assert "good" not in str(raised.value)
