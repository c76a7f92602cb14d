import itertools
import pkgutil

import numpy as np
import pytest
from keras import ops
from PIL import Image

from keras_fact.objectives import FACT
from tests.helpers import (
    Mirror,
    assert_close,
    create_classifier,
    create_labeled_batch,
    create_trainer,
    fit_model,
)
from tools import datasets
from tools.tables import TABLES, fact_paper, left_out
from tools.tables.crop_flip_jitter import RandomCropFlipJitter
from tools.tables.runs import RunConfig, add_weight_decay


def write_class_directories(directory, class_names):
    for label, name in enumerate(class_names):
        (directory / name).mkdir(parents=True)
        Image.fromarray(np.full((9, 9, 3), 20 * label, "uint8")).save(directory / name / "0.png")


@pytest.fixture
def pacs_dir(tmp_path):
    """PACS with one image of the first class and one of the last in each train list."""
    (tmp_path / "pacs" / "splits").mkdir(parents=True)
    for domain in datasets.PACS_DOMAINS:
        write_class_directories(tmp_path / "pacs" / "images" / domain, ["dog", "person"])
        lines = f"{domain}/dog/0.png 1\n{domain}/person/0.png 7\n"
        datasets.get_pacs_list_path(tmp_path, domain, "train").write_text(lines)
    return tmp_path


@pytest.mark.parametrize("table", TABLES)
def test_each_run_of_a_table_has_its_own_settings(table, tmp_path):
    generate_runs = pkgutil.resolve_name(f"tools.{TABLES[table]}")
    settings = [x for x, _ in generate_runs(RunConfig(tmp_path, seed=0, steps=1))]
    assert len({tuple(x.items()) for x in settings}) == len(settings) > 1


def test_color_digits_are_read_in_gray_at_the_requested_size(tmp_path):
    (tmp_path / "digits").mkdir()
    red_images = np.full((2, 8, 8, 3), (255, 0, 0), "uint8")
    np.savez(tmp_path / "digits" / "svhn.npz", x_test=red_images, y_test=[3, 4])
    images, labels = datasets.read_npz(tmp_path, "svhn", "test", 4)
    np.testing.assert_array_equal(images, np.full((2, 4, 4, 1), 76, "uint8"), strict=True)
    assert labels.tolist() == [3, 4]


def test_pacs_labels_start_at_zero_even_if_classes_are_missing(pacs_dir):
    sources = datasets.read_pacs_sources(pacs_dir, "photo", "train", 4)
    assert [(x.shape, y.tolist()) for x, y in sources] == [((2, 4, 4, 3), [0, 6])] * 3


def test_fact_batches_have_each_image_once_per_epoch_and_partners_from_uniform_domains():
    # Each image is its own label, and its hundreds digit is its domain.
    sources = [(rows, rows) for rows in (np.arange(4), np.arange(100, 112), np.arange(200, 280))]
    batches = fact_paper.iterate_batches(sources, image_count=16, seed=0)
    images, labels = np.array(list(itertools.islice(batches, 6 * 50))).transpose(1, 0, 2)
    np.testing.assert_array_equal(images, labels)
    epochs, partners = images[:, :16].reshape(50, 96), images[:, 16:].ravel()
    expected = np.concatenate([rows for rows, _ in sources]).tolist()
    assert all(sorted(epoch) == expected for epoch in epochs)
    assert not np.array_equal(epochs[0], epochs[1])
    assert np.unique(partners).tolist() == expected
    assert np.bincount(partners // 100) / (300 * 16) == pytest.approx([1 / 3] * 3, abs=0.03)


def test_weight_decay_is_added_to_the_gradient_once_for_all_views():
    updated = []
    for rate in 0, 0.1:
        model = create_classifier()
        kernel = model.get_weights()[0]
        add_weight_decay(model, rate)
        trainer = create_trainer(model, [FACT.from_paper(augmenter=Mirror())])
        fit_model(trainer, *create_labeled_batch())
        updated.append(model.get_weights()[0])
    assert_close(updated[0] - updated[1], 0.05 * 0.1 * kernel, 1e-6)


def test_crops_keep_80_to_100_percent_of_the_area_and_half_are_mirrored():
    coordinates = np.dstack([*np.mgrid[:8, :8], np.zeros((8, 8))])
    cropped = ops.convert_to_numpy(RandomCropFlipJitter()(np.stack([coordinates] * 200)))
    # Interior pixels, which the border cannot affect, give the scale of each axis.
    heights = cropped[:, 4, 4, 0] - cropped[:, 3, 4, 0]
    widths = cropped[:, 4, 4, 1] - cropped[:, 4, 3, 1]
    areas = np.abs(heights * widths)
    assert 0.799 < areas.min() < 0.85 < 0.95 < areas.max() < 1.001
    assert 0.3 < np.mean(widths < 0) < 0.7


def test_jitter_scales_a_gray_image_by_its_brightness_factor_only():
    jittered = ops.convert_to_numpy(RandomCropFlipJitter(0.4)(np.full((200, 8, 8, 3), 100.0)))
    assert np.ptp(jittered, axis=(1, 2, 3)).max() < 1e-2
    assert 59.9 < jittered.min() < 70 < 130 < jittered.max() < 140.1


def test_office_home_keeps_one_class_map_over_its_domains(tmp_path):
    for domain in left_out.OFFICE_HOME.domains:
        class_names = ["Pen"] if domain == "Art" else ["Bed", "Pen"]
        write_class_directories(tmp_path / "office_home" / domain, class_names)
    sources, test = left_out.OFFICE_HOME.read_domains(tmp_path, "Art", 8)
    assert len(sources) == 3
    assert [int(label) for _, label in test] == [1]


@pytest.mark.slow
def test_digits_dg_trains_and_scores_on_synthetic_directories(tmp_path):
    for domain in left_out.DIGITS_DG.domains:
        for split in "train", "val":
            write_class_directories(tmp_path / "digits_dg" / domain / split, "0123456789")
    config = RunConfig(tmp_path, seed=0, steps=1, image_size=16)
    settings, run = list(left_out.DIGITS_DG.generate_runs(config))[1]
    assert settings == {"task": "mnist", "method": "FACT", "steps": 1, "image_size": 16}
    # The network standardizes each image, so these constant ones all get one of the ten classes.
    assert run()["accuracy"] == pytest.approx(10)
