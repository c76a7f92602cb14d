"""The suite's domains: datasets, corrupted copies, and tasks that augmenters can erase."""

import functools
from pathlib import Path

import numpy as np

from tools import datasets
from tools.datasets import LabeledImages
from tools.suite.corruptions import CORRUPTIONS

IMAGE_SIZE, LARGE_IMAGE_SIZE = 16, 112
_MAX_IMAGE_COUNT = 12_000
_ASYMMETRIC_DIGITS = (2, 3, 4, 6, 7)


@functools.cache
def load_domain(data_dir: Path, cache_dir: Path, name: str) -> LabeledImages:
    """Return shuffled images. `name` is a dataset, and then any variant, as in `"mnist dim"`."""
    dataset, _, variant = name.partition(" ")
    if variant in CORRUPTIONS:
        images, labels = load_domain(data_dir, cache_dir, dataset)
        return _to_uint8(CORRUPTIONS[variant](images)), labels
    if variant in VARIANTS:
        return VARIANTS[variant](*load_domain(data_dir, cache_dir, dataset))
    size = LARGE_IMAGE_SIZE if variant == "large" else IMAGE_SIZE
    path = cache_dir / f"{dataset}_{size}.npz"
    if not path.exists():
        images, labels = _read_dataset(data_dir, dataset, size)
        order = np.random.default_rng(0).permutation(len(labels))[:_MAX_IMAGE_COUNT]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, images=images[order], labels=labels[order])
    with np.load(path) as arrays:
        return arrays["images"], arrays["labels"]


def _read_dataset(data_dir: Path, name: str, size: int) -> LabeledImages:
    left_out = name.removeprefix("not-")
    if name in datasets.PACS_DOMAINS:
        parts = [datasets.read_pacs(data_dir, name, "test", size)]
    elif left_out in datasets.PACS_DOMAINS:
        parts = datasets.read_pacs_sources(data_dir, left_out, "test", size)
    else:
        parts = [datasets.read_npz(data_dir, name, x, size) for x in ("train", "test")]
    images, labels = map(np.concatenate, zip(*parts, strict=True))
    return images, labels


def _to_uint8(images: np.ndarray) -> np.ndarray:
    return images.round().clip(0, 255).astype("uint8")


def _color_halves(images: np.ndarray, labels: np.ndarray) -> LabeledImages:
    """Label five digit classes twice: red on green, and green on red."""
    is_kept = np.isin(labels, _ASYMMETRIC_DIGITS)
    images, labels = images[is_kept], np.searchsorted(_ASYMMETRIC_DIGITS, labels[is_kept])
    is_swapped = np.arange(len(labels)) % 2 == 1
    # Centering each image keeps its mean color from showing the class.
    strokes = (images - images.mean(axis=(1, 2), keepdims=True)) / 2
    strokes *= np.where(is_swapped, -1, 1)[:, None, None, None]
    return _to_uint8(128 + strokes * [1, -1, 0]), labels + len(_ASYMMETRIC_DIGITS) * is_swapped


def _mirror_halves(images: np.ndarray, labels: np.ndarray) -> LabeledImages:
    """Label five digit classes twice: as written, and mirrored."""
    is_kept = np.isin(labels, _ASYMMETRIC_DIGITS)
    images, labels = images[is_kept], np.searchsorted(_ASYMMETRIC_DIGITS, labels[is_kept])
    is_mirrored = np.arange(len(labels)) % 2 == 1
    images[is_mirrored] = images[is_mirrored, :, ::-1]
    return images, labels + len(_ASYMMETRIC_DIGITS) * is_mirrored


VARIANTS = {"colored": _color_halves, "mirrored": _mirror_halves}
