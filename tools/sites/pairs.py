"""The benchmark's domain pairs, and the split of each target."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tools.datasets import LabeledImages

_MAX_IMAGE_COUNT = 600


class Pair(NamedTuple):
    """One direction between two domains of a dataset.

    Attributes:
        flips: What a user knows to keep the label: "horizontal", "vertical" and "transpose".
        target_size: The number of the target's images that are used.
        is_set_aside: Whether the pair is only scored. No default may be tuned on it.
    """

    dataset: str
    source: str
    target: str
    flips: tuple[str, ...]
    target_size: int = _MAX_IMAGE_COUNT
    is_set_aside: bool = False

    @property
    def name(self) -> str:
        return f"{self.source} to {self.target}"


_MIRRORS = "horizontal", "vertical"
PAIRS = (
    Pair("blood_cells", "tecom", "cellavision", (*_MIRRORS, "transpose"), 97),
    Pair("blood_cells", "cellavision", "tecom", (*_MIRRORS, "transpose"), 299),
    Pair("solar_cells", "mono", "poly", _MIRRORS),
    Pair("solar_cells", "poly", "mono", _MIRRORS),
    Pair("pacs", "photo", "sketch", ("horizontal",)),
    Pair("digits", "mnist", "svhn", ()),
    Pair("leaves", "lab", "field", (*_MIRRORS, "transpose"), 497, is_set_aside=True),
    Pair("leaves", "field", "lab", (*_MIRRORS, "transpose"), 500, is_set_aside=True),
    Pair("pacs", "photo", "cartoon", ("horizontal",), is_set_aside=True),
    Pair("digits", "usps", "mnist", (), is_set_aside=True),
)


class PairData(NamedTuple):
    """The target's two halves: `pool` is adapted on and labeled, and `test` is only scored."""

    source: LabeledImages
    pool: LabeledImages
    test: LabeledImages

    @property
    def class_count(self) -> int:
        return int(self.source[1].max()) + 1


def load_pair(data_dir: Path, pair: Pair, image_size: int) -> PairData:
    source, (images, labels) = (
        load_domain(data_dir, pair.dataset, x, image_size) for x in (pair.source, pair.target)
    )
    # Alternating within each class gives both halves the same class proportions.
    order = np.argsort(labels, kind="stable")
    pool, test = np.sort(order[0::2]), np.sort(order[1::2])
    return PairData(source, (images[pool], labels[pool]), (images[test], labels[test]))


@functools.lru_cache(maxsize=8)
def load_domain(data_dir: Path, dataset: str, domain: str, image_size: int) -> LabeledImages:
    """Return a shuffled sample of a domain, in RGB."""
    if dataset == "digits":
        with np.load(data_dir / "digits" / f"{domain}.npz") as arrays:
            pixels, labels = arrays["x_test"], arrays["y_test"].astype("int32")
    else:
        directory = data_dir / ("pacs/images" if dataset == "pacs" else f"sites/{dataset}") / domain
        paths = sorted(directory.glob("*/*"))
        labels = np.unique([x.parent.name for x in paths], return_inverse=True)[1].astype("int32")

    def read_image(index: int) -> np.ndarray:
        is_array = dataset == "digits"
        image = Image.fromarray(pixels[index].squeeze()) if is_array else Image.open(paths[index])
        return np.asarray(image.convert("RGB").resize((image_size,) * 2, Image.Resampling.BILINEAR))

    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_IMAGE_COUNT]
    return np.stack(list(map(read_image, rows))), labels[rows]
