"""Datasets from directories, list files and TensorFlow Datasets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_fact import validation
from keras_fact.data import classes, image_files, list_files, list_labels
from keras_fact.data.directories import Listing, list_directories
from keras_fact.data.disk_array import DiskArray
from keras_fact.data.image_dataset import ImageDataset
from keras_fact.models import NO_RESCALING, RESIZE_MODES, PreprocessingSpec

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
ImageSize = int | Sequence[int]


def from_folders(
    paths: Paths,
    image_size: ImageSize,
    *,
    channels: int = 3,
    class_names: Any = None,
    labelled: bool = True,
    resize_mode: str = "squash",
    bit_depth: int | None = None,
    skip_unreadable: bool = False,
) -> Any:
    """Read directories of images, one for each domain.

    Every image is decoded now, into a temporary file, so damaged ones are reported before training.

    Args:
        paths: One directory, or a list. Each holds images, or a subdirectory for each class.
        image_size: `(height, width)`, or one number for both.
        channels: 3 for RGB, or 1 for gray.
        class_names: The classes in index order, or a dict between names and indices. By default,
            the classes of all domains, sorted.
        labelled: With `False`, subdirectories are searched for images, but are not classes.
        resize_mode: `"squash"` resizes the whole image; `"crop"` keeps its aspect ratio.
        bit_depth: The significant bits of 16-bit files: 8, 10, 12, 14 or 16. By default, the
            fewest that hold every value of a domain.
        skip_unreadable: Whether to leave out damaged files with a warning, up to three or 5%.

    Returns:
        A `tf.data.Dataset` with the attribute `class_names`, or for a list of paths a list of them.
        Elements are uint8 images of shape `(height, width, channels)`, or `(image, label)`,
        unbatched and in name order. Without TensorFlow, a sequence of the same elements.

    Example:

    >>> photos = from_folders("photos", image_size=32)
    >>> photos.class_names
    ['cat', 'dog']
    """
    spec = create_spec(image_size, channels, resize_mode, bit_depth)
    class_names = validation.check_class_names(class_names)
    listings = list_directories(to_path_list(paths), labelled, class_names)
    class_names, labels = _index_labels(listings, class_names)
    return _read_listings(paths, listings, labels, class_names, spec, channels, skip_unreadable)


def from_list_file(
    paths: Paths,
    image_size: ImageSize,
    *,
    root: str | os.PathLike[str] | None = None,
    channels: int = 3,
    class_names: Any = None,
    resize_mode: str = "squash",
    bit_depth: int | None = None,
    skip_unreadable: bool = False,
    skip_unlabeled: bool = False,
    regression: bool = False,
) -> Any:
    """Read text files of `path label` lines, or CSV files, one for each domain.

    Args:
        paths: One list file, or a list of them. A list of paths alone is unlabeled.
        image_size: As for `from_folders`, like `channels`, `resize_mode`, `bit_depth` and
            `skip_unreadable`.
        root: The directory where relative paths start. By default, the list file's own.
        class_names: The labels as the files spell them, in index order. By default, names are
            sorted, and numbers count from 0 or 1.
        skip_unlabeled: Whether to leave out the rows whose label is blank, in place of an error.
        regression: Whether each label is a number to predict, and not a class. It becomes float32.

    Returns:
        The same as `from_folders`, in the order of the lines. A `review_weight` column, as
        in `review.csv`, becomes a third part of each element.

    Example:

    >>> len(from_list_file("photos.csv", image_size=32))
    4
    """
    spec = create_spec(image_size, channels, resize_mode, bit_depth)
    class_names = validation.check_class_names(class_names)
    start = None if root is None else Path(root).expanduser()
    listings = {
        path: list_files.read_list_file(Path(path).expanduser(), start, skip_unlabeled)
        for path in to_path_list(paths)
    }
    if regression:
        values = {
            path: list_labels.parse_values(path, listing.labels, listing.delimiter)
            for path, listing in listings.items()
        }
        listings = {path: listing._replace(weights=()) for path, listing in listings.items()}
        return _read_listings(paths, listings, values, [], spec, channels, skip_unreadable)
    class_names = class_names or list_labels.infer_numbered_classes(listings)
    listings = {
        path: list_labels.match_numbers(listing, class_names or ())
        for path, listing in listings.items()
    }
    class_names, labels = _index_labels(listings, class_names)
    return _read_listings(paths, listings, labels, class_names, spec, channels, skip_unreadable)


def from_tfds(
    names: str | Sequence[str],
    image_size: ImageSize,
    *,
    split: str = "train",
    channels: int = 3,
    class_names: Any = None,
    resize_mode: str = "squash",
    **options: Any,
) -> Any:
    """Read datasets of TensorFlow Datasets, one for each domain. It needs the `datasets` extra.

    Args:
        names: One dataset's name, or a list.
        image_size: As for `from_folders`, like `channels`, `class_names` and `resize_mode`.
        split: The split to read from each. One that withholds its labels is unlabeled.
        **options: Passed to `tfds.load`, which downloads what `data_dir` lacks.

    Returns:
        The same as `from_folders`. Classes are sorted by name, so indices may differ from TFDS's.

    Example:

    >>> svhn = from_tfds("svhn_cropped", image_size=32)  # doctest: +SKIP
    """
    import tensorflow_datasets as tfds

    spec = create_spec(image_size, channels, resize_mode, None)
    loaded = {
        name: tfds.load(name, split=split, as_supervised=True, with_info=True, **options)
        for name in to_path_list(names)
    }
    own = {name: info.features[info.supervised_keys[1]].names for name, (_, info) in loaded.items()}
    class_names, indices = classes.create_class_map(own, validation.check_class_names(class_names))
    datasets = {}
    for name, (examples, _) in loaded.items():
        images = DiskArray(name, (*(spec.image_size or ()), channels), np.dtype("uint8"))
        labels = []
        for pixels, label in examples.as_numpy_iterator():
            image = image_files.create_image(pixels)
            images.extend(image_files.to_pixels(image, spec, channels)[None])
            labels.append(indices[own[name][label]] if label >= 0 else -1)
        label_column = None if -1 in labels else np.array(labels, "int32")
        datasets[name] = ImageDataset(images, label_column, None, class_names, spec).to_tf_data()
    return pack_like(names, datasets)


def _index_labels(
    listings: Mapping[str, Listing], class_names: list[str] | None
) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the classes of all listings, and the class indices of each."""
    used_names = {path: set(x.labels) for path, x in listings.items() if x.labels}
    class_names, indices = classes.create_class_map(used_names, class_names)
    return class_names, {
        path: np.array([indices[label] for label in listing.labels], "int32")
        for path, listing in listings.items()
    }


def _read_listings(
    paths: Paths,
    listings: Mapping[str, Listing],
    labels: Mapping[str, np.ndarray],
    class_names: list[str],
    spec: PreprocessingSpec,
    channels: int,
    skip_unreadable: bool,
) -> Any:
    datasets = {}
    for path, listing in listings.items():
        images, applied_spec, rows = image_files.read_images(
            listing.files, spec, channels, path, skip_unreadable
        )
        datasets[path] = ImageDataset(
            images,
            labels[path][rows] if listing.labels else None,
            np.array(listing.weights, "float32")[rows] if listing.weights else None,
            list(class_names),
            applied_spec,
            [listing.files[row] for row in rows],
        ).to_tf_data()
    return pack_like(paths, datasets)


def create_spec(
    image_size: ImageSize, channels: int, resize_mode: str, bit_depth: int | None
) -> PreprocessingSpec:
    height, width = validation.check_image_size("image_size", image_size)
    validation.check_choice("channels", channels, (1, 3))
    validation.check_choice("resize_mode", resize_mode, RESIZE_MODES)
    validation.check_choice("bit_depth", bit_depth, (None, *image_files.BIT_DEPTHS))
    return PreprocessingSpec((height, width), resize_mode, True, bit_depth, NO_RESCALING)


def to_path_list(paths: Paths) -> list[str]:
    return [os.fspath(x) for x in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def pack_like(paths: Paths, datasets: Mapping[str, Any]) -> Any:
    """Return one dataset for one path, or a list for a list."""
    results = [datasets[path] for path in to_path_list(paths)]
    return results[0] if isinstance(paths, str | os.PathLike) else results
