"""The domains of the frozen-backbone suite, as DINOv2-S features from the library's cache."""

import functools
from pathlib import Path

import keras
import numpy as np

from keras_fact.adaptation.features.discriminant import LabeledRows
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.features.head_fitter import extract_views
from keras_fact.conversion.convert import convert
from keras_fact.models import OutputSpec, backbones
from tools import datasets

PRESET, IMAGE_SIZE = "hf://facebook/dinov2-small", 224
# The images to take from a dataset other than PACS, and the size at which they are read.
_SAMPLE_SIZE, _STORED_SIZE = 640, 32


def load_classifier(class_count: int) -> keras.Model:
    model = backbones.load_preset(PRESET, (IMAGE_SIZE, IMAGE_SIZE), class_count)
    backbones.freeze_transformer(model)
    return model


@functools.cache
def load_backbone(class_count: int) -> FrozenBackbone:
    model = convert(load_classifier(class_count), layers=[])
    return FrozenBackbone(model, OutputSpec.from_model(model, True), model.input_shape[1:])


def read_domain(data_dir: Path, name: str) -> datasets.LabeledImages:
    if name in datasets.PACS_DOMAINS:
        return datasets.read_pacs(data_dir, name, "test", IMAGE_SIZE)
    images, labels = datasets.read_npz(data_dir, name, "train", _STORED_SIZE)
    rows = np.random.default_rng(0).permutation(len(labels))[:_SAMPLE_SIZE]
    resized = keras.ops.image.resize(images[rows].astype("float32"), (IMAGE_SIZE, IMAGE_SIZE))
    pixels = keras.ops.convert_to_numpy(resized).round().astype("uint8")
    return np.broadcast_to(pixels, (*pixels.shape[:3], 3)), labels[rows]


@functools.cache
def load_views(data_dir: Path, name: str) -> list[LabeledRows]:
    """Return the clean and the augmented view of a domain."""
    images, labels = read_domain(data_dir, name)
    return extract_views(load_backbone(int(labels.max()) + 1), name, images, labels)
