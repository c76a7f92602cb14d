"""The benchmark datasets, read from `--data_dir` into uint8 arrays."""

from pathlib import Path

import numpy as np
from PIL import Image

import keras_fact as kf
from keras_fact.data.image_dataset import get_image_dataset

LabeledImages = tuple[np.ndarray, np.ndarray]

DIGIT_DATASETS = ("mnist", "svhn", "usps")
PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
PACS_CLASS_COUNT = 7


def read_npz(
    data_dir: Path, name: str, split: str, image_size: int, digit_mode: str = "L"
) -> LabeledImages:
    """Read `x_SPLIT, y_SPLIT` from `digits/NAME.npz`, in gray by default, or `objects/NAME.npz`."""
    directory, mode = ("digits", digit_mode) if name in DIGIT_DATASETS else ("objects", "RGB")
    with np.load(data_dir / directory / f"{name}.npz") as arrays:
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"].astype("int32")
    size = image_size, image_size
    resized = [
        np.asarray(
            Image.fromarray(x.squeeze()).convert(mode).resize(size, Image.Resampling.BILINEAR)
        )
        for x in images
    ]
    return np.stack(resized).reshape(len(images), *size, -1), labels


def get_pacs_list_path(data_dir: Path, domain: str, split: str) -> Path:
    """Return the official list of `domain`, for the split "train", "crossval" or "test"."""
    return data_dir / "pacs" / "splits" / f"{domain}_{split}_kfold.txt"


def read_pacs(data_dir: Path, domain: str, split: str, image_size: int) -> LabeledImages:
    """Read the images of an official list from `pacs/images/`. The lists number classes from 1."""
    dataset = kf.data.from_list_file(
        get_pacs_list_path(data_dir, domain, split),
        image_size,
        root=data_dir / "pacs" / "images",
        class_names=[str(index + 1) for index in range(PACS_CLASS_COUNT)],
    )
    record = get_image_dataset(dataset)
    return record.images[:], record.get_labels()


def read_pacs_sources(
    data_dir: Path, left_out: str, split: str, image_size: int
) -> list[LabeledImages]:
    """Read `split` of each PACS domain except `left_out`."""
    return [read_pacs(data_dir, x, split, image_size) for x in PACS_DOMAINS if x != left_out]
