import unicodedata

import numpy as np
import pytest

import keras_fact as kf
from tests.helpers import needs_tensorflow, read_label_names, read_labels, write_images

pytestmark = needs_tensorflow


def create_tree(root, entries):
    """Write an image in each directory of `entries`, except for those that end in a slash."""
    for entry in entries.split(","):
        (root / entry).mkdir(parents=True, exist_ok=True)
        if not entry.endswith("/"):
            write_images(root / entry, "1.png")
    return root


@pytest.mark.parametrize(
    ("entries", "options", "expected"),
    [
        ("export/images/cat,export/images/dog", {}, ["cat", "dog"]),
        ("train/cat,train/dog", {}, ["cat", "dog"]),
        ("cat/images,dog/images", {}, ["cat", "dog"]),
        ("bus,train", {}, ["bus", "train"]),
        ("cat,dog,unused/", {"class_names": ["cat", "dog"]}, ["cat", "dog"]),
        ("ant/,cat", {"class_names": ["ant", "cat"]}, ["cat"]),
        ("cat/2020,cat/2021", {"class_names": ["ant", "cat"]}, ["cat", "cat"]),
        ("a/x,a/y,b/x,b/y", {"class_names": ["b", "a"]}, ["a", "a", "b", "b"]),
    ],
)
def test_only_class_directories_become_classes(entries, options, expected, tmp_path):
    dataset = kf.data.from_folders(create_tree(tmp_path, entries), 2, **options)
    assert read_label_names(dataset) == expected
    assert dataset.class_names == options.get("class_names", expected)


def test_a_single_generic_directory_of_images_is_unlabeled(tmp_path):
    assert kf.data.from_folders(create_tree(tmp_path, "images"), 2).element_spec.shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("train/cat,train/dog,val/cat", "splits 'train', 'val'"),
        ("Training,Testing", "splits"),
        ("art/cat,art/dog,photo/cat,photo/dog", "same subdirectories, 'cat', 'dog'"),
        ("ant/,cat,dog", "ant is empty"),
    ],
)
def test_ambiguous_layouts_are_refused(entries, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        kf.data.from_folders(create_tree(tmp_path, entries), 2)


def test_separators_and_leading_zeros_do_not_split_a_class(tmp_path):
    create_tree(tmp_path, "a/sea_lion,a/01,b/Sea lion,b/1,c/sea-lion")
    datasets = kf.data.from_folders([tmp_path / name for name in "abc"], 2)
    assert list(map(read_label_names, datasets)) == [["01", "sea_lion"]] * 2 + [["sea_lion"]]


def test_domains_that_were_read_separately_are_pooled_by_class_name(tmp_path):
    write_images(tmp_path / "a", "ant/1.png", "cat/1.png", "dog/1.png")
    write_images(tmp_path / "b", "x.txt", "cat/1.png", "dog/1.png")
    sources = [kf.data.from_folders(tmp_path / name, 2) for name in "ba"]
    batches = kf.data.pool(sources, 5)
    ((images, labels),) = batches
    assert batches.class_names == ["ant", "cat", "dog"]
    np.testing.assert_array_equal(labels, images[:, 0, 0, 0])

    other = kf.data.from_folders(write_images(tmp_path / "c", "cat/1.png", "emu/1.png"), 2)
    with pytest.raises(ValueError, match="source 1 has 'emu'"):
        kf.data.pool([sources[1], other], 5)


def test_class_indices_are_shared_across_domains(tmp_path):
    cafe = "café au lait"
    first = write_images(
        tmp_path / "a", "dog/1.JPG", f"{cafe}/deep/é 1.png", "ant/1.png", ".cache/1.png"
    )
    second = write_images(
        tmp_path / "b", "DOG/1.png", unicodedata.normalize("NFD", f"{cafe}/1.png"), "emu/1.png"
    )
    unlabeled = write_images(tmp_path / "c", "2.png", "1.png", "__MACOSX/1.png")
    for filename in ".DS_Store", "dog/Thumbs.db", "dog/._1.JPG", "notes.txt":
        (first / filename).write_text("not an image")
    (first / "dog" / "loop").symlink_to(first)
    a, b, c = kf.data.from_folders([first, second, unlabeled], (4, 6))
    assert a.class_names == b.class_names == c.class_names == ["ant", cafe, "dog", "emu"]
    assert (read_labels(a), read_labels(b)) == ([0, 1, 2], [2, 1, 3])
    assert [image.numpy().tolist() for image in c] == [
        np.full((4, 6, 3), v).tolist() for v in (1, 0)
    ]

    (inputs, labels), *_ = kf.data.pair([a, b], c, batch_size=6)
    pairs = zip(inputs["source"][:, 0, 0, 0].numpy(), labels.numpy(), strict=True)
    assert sorted(pairs) == [(0, 2), (0, 2), (1, 1), (1, 1), (2, 0), (2, 3)]


def test_class_names_are_case_sensitive_if_one_domain_has_both_cases(tmp_path):
    directories = (
        write_images(tmp_path / "x", "a/1.png", "A/1.png"),
        write_images(tmp_path / "y", "a/1.png"),
    )
    assert [read_labels(dataset) for dataset in kf.data.from_folders(directories, 4)] == [
        [0, 1],
        [1],
    ]


def test_invalid_directories_raise_descriptive_errors(tmp_path):
    write_images(tmp_path, "a/cat/1.png", "b/chat/1.png", "mixed/1.png", "mixed/cat/1.png")
    (tmp_path / "empty").mkdir()
    for names, options, message in [
        (["nowhere"], {}, "does not exist"),
        (["empty"], {}, "holds no images"),
        (["mixed"], {}, "images with no class"),
        (["a", "b"], {}, "classes do not match"),
        (["b"], {"class_names": ["cat"]}, "has 'chat'"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            kf.data.from_folders([tmp_path / name for name in names], 4, **options)
    assert len(kf.data.from_folders(tmp_path / "mixed", 4, labelled=False)) == 2
