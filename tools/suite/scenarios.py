"""A scenario is a domain pair, with one class distribution in the target."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools.datasets import LabeledImages
from tools.suite.domains import load_domain

# A ResNet-18 that was fine-tuned on the other PACS domains. It is too slow for most runs.
PRETRAINED = "resnet"
TUNING_PAIRS = (
    ("usps", "mnist"),
    ("svhn", "mnist"),
    ("mnist", "svhn"),
    ("mnist", "usps"),
    ("stl9", "cifar9"),
    ("not-cartoon", "cartoon"),
    ("svhn", "svhn dim"),
    ("cifar9", "cifar9 blurred"),
    ("usps colored", "mnist colored"),
    ("usps mirrored", "mnist mirrored"),
    ("svhn", "usps"),
    ("usps", "svhn"),
    ("cifar9", "stl9"),
    ("not-photo", "photo"),
    ("mnist colored", "usps colored"),
    (PRETRAINED, "art_painting large"),
)
# No constant may be fitted to these. If their scores lead to a change, hold out new ones.
HELD_OUT_PAIRS = (
    ("not-art_painting", "art_painting"),
    ("not-sketch", "sketch"),
    ("mnist", "usps noisy"),
    ("svhn", "mnist foggy"),
    ("usps", "mnist rotated"),
    ("stl9", "cifar9 overexposed"),
    ("mnist mirrored", "usps mirrored"),
    (PRETRAINED, "photo large"),
)
WHOLE_TARGET, SMALL_TARGET, NO_SHIFT = "all classes", "50 images", "no shift"
MIXES = (WHOLE_TARGET, "half", "three", "90% one", "long tail", SMALL_TARGET, NO_SHIFT)
_ERASABLE_TASK_MIXES = (WHOLE_TARGET, "half", "long tail")
_TARGET_SIZE, SMALL_TARGET_SIZE, _LONG_TAIL_RATIO = 1024, 50, 30
# The source model never sees this fraction of its domain.
_HELD_OUT_SOURCE_FRACTION = 0.25


class Scenario(NamedTuple):
    """`seed` selects the classes and the images, and seeds the training."""

    source: str
    target: str
    mix: str
    seed: int

    @property
    def is_held_out(self) -> bool:
        return (self.source, self.target) in HELD_OUT_PAIRS


class ScenarioData(NamedTuple):
    """`test` begins with the `target` images, and is larger only for a small target."""

    source: LabeledImages | None
    target: np.ndarray
    test: LabeledImages
    class_prior: np.ndarray


def generate_scenarios(seed: int) -> Iterator[Scenario]:
    """Yield each pair's mixes. `NO_SHIFT` occurs once for each source."""
    sources = set()
    for source, target in TUNING_PAIRS + HELD_OUT_PAIRS:
        mixes: tuple[str, ...] = MIXES[:-1] if source in sources else MIXES
        mixes = _ERASABLE_TASK_MIXES if source.endswith(("colored", "mirrored")) else mixes
        mixes = (WHOLE_TARGET,) if source == PRETRAINED else mixes
        sources.add(source)
        yield from (Scenario(source, target, mix, seed) for mix in mixes)


def load_scenario(scenario: Scenario, data_dir: Path, cache_dir: Path) -> ScenarioData:
    source, split = None, 0
    if scenario.source != PRETRAINED:
        images, labels = load_domain(data_dir, cache_dir, scenario.source)
        split = round(len(labels) * (1 - _HELD_OUT_SOURCE_FRACTION))
        source = images[:split], labels[:split]
    name = scenario.source if scenario.mix == NO_SHIFT else scenario.target
    images, labels = load_domain(data_dir, cache_dir, name)
    if f"{name} ".startswith(f"{scenario.source} "):
        images, labels = images[split:], labels[split:]
    rows = draw_rows(
        labels, scenario.mix, np.random.default_rng(zlib.crc32(repr(scenario).encode()))
    )
    target = images[rows[: SMALL_TARGET_SIZE if scenario.mix == SMALL_TARGET else None]]
    counts = np.bincount(labels[rows], minlength=labels.max() + 1)
    return ScenarioData(source, target, (images[rows], labels[rows]), counts / len(rows))


def draw_rows(labels: np.ndarray, mix: str, rng: np.random.Generator) -> np.ndarray:
    """Return up to 1,024 distinct row indices whose classes follow `mix`, in random order."""
    counts = np.bincount(labels)
    ranks = rng.permutation(class_count := len(counts))
    weights = {
        "half": counts * (ranks < class_count // 2),
        "three": counts * (ranks < 3),
        "90% one": np.where(ranks == 0, 9 * (class_count - 1), 1),
        "long tail": _LONG_TAIL_RATIO ** (-ranks / (class_count - 1)),
    }.get(mix, counts)
    prior = weights / weights.sum()
    size = min(_TARGET_SIZE, np.min(counts[prior > 0] / prior[prior > 0]))
    bounds = np.floor(np.cumsum([0, *prior]) * size).astype(int)
    rows = [
        rng.permutation(np.flatnonzero(labels == label))[:count]
        for label, count in enumerate(np.diff(bounds))
    ]
    return rng.permutation(np.concatenate(rows))
