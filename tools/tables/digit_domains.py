"""A stand-in for Digits-DG, with that benchmark's network."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from tools import datasets
from tools.datasets import LabeledImages

DOMAINS = ("mnist", "usps", "svhn", "blended")
# Of each domain's 2,000 images. The left-out domain is scored on all of them.
_SPLITS = {"train": slice(1600), "crossval": slice(1600, 2000), "test": slice(2000)}
_PHOTO_SIZE = 112


def read_split(data_dir: Path, domain: str, split: str, image_size: int) -> LabeledImages:
    """Return RGB digits. "blended" is `|digit − patch of a PACS photo|`, on other MNIST digits."""
    name, file_split = ("mnist", "test") if domain == "blended" else (domain, "train")
    images, labels = datasets.read_npz(data_dir, name, file_split, image_size, "RGB")
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(labels))[:2000]
    images, labels = images[rows], labels[rows]
    if domain == "blended":
        photos = datasets.read_pacs(data_dir, "photo", "test", _PHOTO_SIZE)[0]
        corners = rng.integers(_PHOTO_SIZE - image_size, size=(len(rows), 2))
        patches = [
            photos[rng.integers(len(photos)), top : top + image_size, left : left + image_size]
            for top, left in corners
        ]
        images = np.abs(images.astype("int16") - patches).astype("uint8")
    return images[_SPLITS[split]], labels[_SPLITS[split]]


def create_network(image_size: int) -> keras.Model:
    """Return four blocks of a 3×3 convolution of 64 channels, a ReLU and 2×2 max pooling."""
    stack = [keras.Input((image_size, image_size, 3)), layers.Rescaling(1 / 127.5, offset=-1)]
    for _ in range(4):
        stack += [layers.Conv2D(64, 3, padding="same"), layers.MaxPooling2D(), layers.ReLU()]
    return keras.Sequential([*stack, layers.Flatten(), layers.Dense(10)])
