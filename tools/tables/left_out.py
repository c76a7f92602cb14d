"""Benchmarks that train on all their domains but one, and score on that one.

FACT never sees the left-out domain. MEC adapts on the images that it is scored on, without their
labels, because these benchmarks have one set for both. "Plain" is the augmentation of
the PACS literature; "source only" is the recipe's own, which already restyles.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras

import keras_fact as kf
from keras_fact.adaptation.recipe import AugmentSource, Recipe
from keras_fact.experiments.networks import glyph_network
from keras_fact.layers import RandomWarpStyle
from keras_fact.objectives import FACT, MEC, Objective
from tools import datasets
from tools.records import Record
from tools.tables import resnet
from tools.tables.crop_flip_jitter import RandomCropFlipJitter
from tools.tables.runs import RunConfig, Runs, compute_scores


class Benchmark(NamedTuple):
    """`read_domains(data_dir, left_out, image_size)` returns the sources and the test set."""

    domains: tuple[str, ...]
    read_domains: Callable[[Path, str, int], tuple[list[Any], Any]]
    create_network: Callable[[int], keras.Model]
    image_size: int
    flip: bool

    def generate_runs(self, config: RunConfig) -> Runs:
        recipe = Recipe(config.steps or 2000, seed=config.seed)
        image_size = config.image_size or self.image_size
        read_domains = functools.lru_cache(maxsize=1)(self.read_domains)

        def run_method(left_out: str, method: str) -> Record:
            sources, test = read_domains(config.data_dir, left_out, image_size)
            augmenter = RandomWarpStyle(flip=self.flip, dtype="float32")
            objectives: dict[str, list[Objective]] = {
                "plain": [AugmentSource(RandomCropFlipJitter(0.4))],
                "source only": [AugmentSource(augmenter)],
                "FACT": [AugmentSource(augmenter), FACT()],
                "MEC": [MEC(augmenter=augmenter)],
            }
            network, target = self.create_network(image_size), test if method == "MEC" else None
            model, _ = recipe.train(network, sources, target, objectives[method])
            return compute_scores(model, test)

        for left_out in self.domains:
            for method in "plain", "source only", "FACT", "MEC":
                if method == "plain" and not self.flip:
                    continue
                settings = {"task": left_out, "method": method, "steps": recipe.steps}
                yield (
                    settings | {"image_size": image_size},
                    functools.partial(run_method, left_out, method),
                )


def _read_pacs(data_dir: Path, left_out: str, image_size: int) -> tuple[list[Any], Any]:
    sources = datasets.read_pacs_sources(data_dir, left_out, "train", image_size)
    return sources, datasets.read_pacs(data_dir, left_out, "test", image_size)


def _read_office_home(data_dir: Path, left_out: str, image_size: int) -> tuple[list[Any], Any]:
    """Read `office_home/DOMAIN/CLASS/`."""
    directories = [data_dir / "office_home" / name for name in OFFICE_HOME.domains]
    domains = kf.data.from_folders(directories, image_size)
    test = domains.pop(OFFICE_HOME.domains.index(left_out))
    return domains, test


def _read_digits_dg(data_dir: Path, left_out: str, image_size: int) -> tuple[list[Any], Any]:
    """Read `digits_dg/DOMAIN/{train,val}/CLASS/`. The left-out domain is scored on both splits."""
    root = data_dir / "digits_dg"
    sources = [root / name / "train" for name in DIGITS_DG.domains if name != left_out]
    test = [root / left_out / split for split in ("train", "val")]
    read = functools.partial(kf.data.from_folders, class_names=list("0123456789"))
    return read(sources, image_size), read(test, image_size)


PACS = Benchmark(datasets.PACS_DOMAINS, _read_pacs, resnet.load_resnet, image_size=224, flip=True)
OFFICE_HOME = Benchmark(
    ("Art", "Clipart", "Product", "Real World"),
    _read_office_home,
    functools.partial(resnet.load_resnet, class_count=65),
    image_size=224,
    flip=True,
)
DIGITS_DG = Benchmark(
    ("mnist", "mnist_m", "svhn", "syn"),
    _read_digits_dg,
    lambda image_size: glyph_network((image_size, image_size, 3)),
    image_size=32,
    flip=False,
)
