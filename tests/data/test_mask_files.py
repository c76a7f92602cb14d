import numpy as np
import pytest
from PIL import Image

import keras_fact as kf
from keras_fact.data.image_dataset import get_image_dataset
from tests.helpers import write_images

MASK = np.uint8(np.arange(12) >= 8) * np.ones((8, 1), "uint8")
BLACK, RED, GREEN = [0, 0, 0], [255, 0, 0], [0, 255, 0]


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
        (Image.fromarray(np.dstack([255 * MASK] * 4)), {}),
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
        (Image.fromarray(np.dstack([0 * MASK, 255 * MASK])), "a.png", r"a\.png: its alpha"),
        (Image.new("RGBA", (12, 8), (255, 255, 255, 0)), "a.png", r"a\.png: its alpha"),
    ],
)
def test_a_bad_mask_is_named(mask, name, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kf.data.from_mask_folders(write_domain(tmp_path, mask, name))


def write_masks(root, *masks):
    """Write a domain. A tuple stands for a gray mask with a row for each of its values."""
    for index, mask in enumerate(masks):
        image = Image.fromarray(np.uint8(mask)[:, None]) if isinstance(mask, tuple) else mask
        write_images(root, f"images/{index}.png", image=Image.new("RGB", image.size))
        write_images(root, f"masks/{index}.png", image=image)
    return root


@pytest.mark.parametrize(
    ("other_values", "class_names", "expected"),
    [
        ((0, 255), None, 1),
        ((0, 0), ["background", "object"], 1),
        ((0, 255), list("abc"), -1),
        ((1, 2), list("abc"), -1),
        ((1, 255), None, -1),
    ],
)
def test_255_has_one_meaning_in_all_domains(other_values, class_names, expected, tmp_path):
    paths = write_masks(tmp_path / "a", (0, 255)), write_masks(tmp_path / "b", other_values)
    dataset, _ = kf.data.from_mask_folders(paths, class_names=class_names)
    assert dataset[0][1].ravel().tolist() == [0, expected]


@pytest.mark.parametrize("other_values", [(0, 1), (0, 2), (1, 255)])
def test_masks_that_disagree_on_255_are_named(other_values, tmp_path):
    write_masks(tmp_path, (0, 255), (0, 255), other_values)
    with pytest.raises(ValueError, match=r"2 have no .*0\.png.*1\.png.* 1 have class .*2\.png"):
        kf.data.from_mask_folders(tmp_path)


@pytest.mark.parametrize(
    ("indices", "palette"),
    [(1 - MASK, RED + BLACK), (MASK, BLACK + GREEN), (2 * MASK, BLACK + GREEN + RED)],
)
def test_palettes_that_disagree_are_named(indices, palette, tmp_path):
    paths = (
        write_masks(tmp_path / "a", create_palette_image(MASK, BLACK + RED + GREEN)),
        write_masks(tmp_path / "b", create_palette_image(indices, palette)),
    )
    with pytest.raises(ValueError, match=r"palettes of .*a/masks/0\.png and .*b/masks/0\.png"):
        kf.data.from_mask_folders(paths)


def test_a_shared_palette_may_be_truncated_and_repeat_colors(tmp_path):
    palette = BLACK + RED + GREEN + RED
    masks = [create_palette_image(index * MASK, palette[: 3 * index + 3]) for index in (1, 2, 3)]
    dataset = kf.data.from_mask_folders(write_masks(tmp_path, *masks))
    assert [dataset[index][1].max() for index in range(3)] == [1, 2, 3]


def test_crops_keep_each_mask_on_its_image():
    masks = [np.arange(h * w).reshape(h, w) for h, w in [(9, 14), (4, 20), (6, 6)]]
    images = [np.float32(mask[..., None]) for mask in masks]
    for data in (images, masks), list(zip(images, masks, strict=True)):
        crops = get_image_dataset(kf.data.crop_randomly(data, 6, count=30))
        x, y = crops.images[:], crops.labels[:]
        assert x.shape == (21, 6, 6, 1)
        np.testing.assert_array_equal(x[..., 0], y)
        assert len(np.unique(y[:, 0, 0])) > 10
