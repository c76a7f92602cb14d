import numpy as np
import pytest
from PIL import Image

import keras_fact as kf
from tests.helpers import write_images

MASK = np.uint8(np.arange(12) >= 8) * np.ones((8, 1), "uint8")


def create_palette_image(indices, palette):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(palette)
    return image


def write_domain(root, mask, name="a.png", **options):
    write_images(root, "images/a.jpg", image=Image.new("RGB", (12, 8)), format="JPEG")
    return write_images(root, f"masks/{name}", image=mask, **options)


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (Image.fromarray(MASK), {}),
        (Image.fromarray(255 * MASK), {}),
        (Image.fromarray(255 * MASK).convert("RGBA"), {}),
        (Image.fromarray(MASK > 0), {}),
        (Image.fromarray(np.uint16(MASK)), {}),
        (create_palette_image(MASK, [0, 0, 0, 128, 0, 0]), {}),
        (create_palette_image(1 - MASK, [255, 255, 255, 0, 0, 0]), {}),
        (Image.fromarray(255 * MASK), {"name": "a.JPG", "format": "JPEG"}),
    ],
)
def test_each_way_to_save_a_mask_gives_the_same_classes(mask, options, tmp_path):
    dataset = kf.data.from_mask_folders(write_domain(tmp_path, mask, **options))
    np.testing.assert_array_equal(dataset[0][1], MASK[None])
    assert dataset.class_names == ["0", "1"]


def test_255_is_ignored_beside_other_classes_and_masks_are_resized_without_blending(tmp_path):
    mask = 2 * MASK
    mask[:2] = 255
    dataset = kf.data.from_mask_folders(write_domain(tmp_path, Image.fromarray(mask)), (4, 6))
    np.testing.assert_array_equal(dataset[0][1][0], np.int8(mask[::2, ::2].view("int8")))
    assert dataset.class_names == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("mask", "name", "message"),
    [
        (Image.fromarray(MASK), "b.png", r"(?s)no mask of the same name.*a\.jpg"),
        (Image.fromarray(MASK.T), "a.png", r"a\.png: it is 8×12, but its image is 12×8"),
        (Image.fromarray(128 * MASK), "a.png", r"a\.png: it has the gray level 128"),
        (Image.new("RGB", (12, 8), "red"), "a.png", r"a\.png: it has colors"),
    ],
)
def test_a_bad_mask_is_named(mask, name, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kf.data.from_mask_folders(write_domain(tmp_path, mask, name))


def test_crops_keep_each_mask_on_its_image():
    masks = [np.arange(h * w).reshape(h, w) for h, w in [(9, 14), (4, 20), (6, 6)]]
    images = [np.float32(mask[..., None]) for mask in masks]
    for data in (images, masks), list(zip(images, masks, strict=True)):
        x, y = (column[:] for column in kf.data.crop_randomly(data, 6, count=30).stored_columns)
        assert x.shape == (21, 6, 6, 1)
        np.testing.assert_array_equal(x[..., 0], y)
        assert len(np.unique(y[:, 0, 0])) > 10


@pytest.mark.parametrize(
    "text",
    [
        "a.png 1.5\nb.png -20\n",
        "path;angle\na.png;1,5\nb.png;−20,0\n",
        "a.png,15e-1\nb.png,-20.0\n",
    ],
)
def test_a_list_gives_values_however_they_are_written(text, tmp_path):
    (write_images(tmp_path, "a.png", "b.png") / "list.csv").write_text(text, "utf-8")
    dataset = kf.data.from_list_file(tmp_path / "list.csv", 4, regression=True)
    assert dataset.stored_columns[1].tolist() == [1.5, -20]


@pytest.mark.parametrize(("label", "message"), [("nan", "not a number"), ("1,500", "thousands")])
def test_an_invalid_or_ambiguous_value_is_refused(label, message, tmp_path):
    (write_images(tmp_path, "a.png") / "list.csv").write_text(f"a.png;{label}\n")
    with pytest.raises(ValueError, match=message):
        kf.data.from_list_file(tmp_path / "list.csv", 4, regression=True)
