"""FACT's published protocol: train on all domains but one, and score on that one.

Every method gets the same batches, optimizer, steps and augmentation. Its checkpoint is the epoch
with the best accuracy on the sources' validation images.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

import keras_fact as kf
from keras_fact.adaptation.recipe import AugmentSource
from keras_fact.objectives import FACT, Objective
from tools import datasets
from tools.datasets import LabeledImages
from tools.records import Record
from tools.tables import digit_domains, resnet
from tools.tables.crop_flip_jitter import RandomCropFlipJitter
from tools.tables.runs import RunConfig, Runs, add_weight_decay, compute_scores, summarize_history

EPOCH_COUNT = 50
METHODS: dict[str, Callable[[], list[Objective]]] = {
    "plain": list,
    "mix only": lambda: [FACT.from_paper(weight=0)],
    "paper's FACT": lambda: [FACT.from_paper()],
    "FACT()": lambda: [FACT()],
}


class Protocol(NamedTuple):
    """The settings of one benchmark.

    Attributes:
        read_split: Takes the data directory, a domain, "train", "crossval" or "test", and a size.
        image_count: The images in a step. It has as many partners.
        decay_start: The fraction of the run after which the learning rate is a tenth.
        is_photographic: Whether images are cropped, flipped and jittered, and momentum is Nesterov.
    """

    domains: tuple[str, ...]
    read_split: Callable[[Path, str, str, int], LabeledImages]
    create_network: Callable[[int], keras.Model]
    image_size: int
    image_count: int
    learning_rate: float
    decay_start: float
    is_photographic: bool

    def generate_runs(self, config: RunConfig) -> Runs:
        """Without `config.steps`, a run has `EPOCH_COUNT` passes over its sources."""
        image_size = config.image_size or self.image_size

        @functools.cache
        def read_split(domain: str, split: str) -> LabeledImages:
            return self.read_split(config.data_dir, domain, split, image_size)

        def run_method(left_out: str, method: str) -> Record:
            sources, validation = (
                [read_split(x, split) for x in self.domains if x != left_out]
                for split in ("train", "crossval")
            )
            model = self.create_network(image_size)
            logs = self._train_model(model, METHODS[method](), sources, validation, config)
            return compute_scores(model, read_split(left_out, "test")) | logs

        for left_out, method in itertools.product(self.domains, METHODS):
            settings = {"task": left_out, "method": method, "image_size": image_size}
            settings |= {"steps": config.steps} if config.steps else {"epochs": EPOCH_COUNT}
            yield settings, functools.partial(run_method, left_out, method)

    def _train_model(
        self,
        model: keras.Model,
        objectives: list[Objective],
        sources: Sequence[LabeledImages],
        validation: Sequence[LabeledImages],
        config: RunConfig,
    ) -> Record:
        steps_per_pass = sum(len(labels) for _, labels in sources) // self.image_count
        steps = config.steps or EPOCH_COUNT * steps_per_pass
        epoch_count = min(EPOCH_COUNT, math.ceil(steps / steps_per_pass))
        schedule = keras.optimizers.schedules.PiecewiseConstantDecay(
            [int(self.decay_start * steps)], [self.learning_rate, self.learning_rate / 10]
        )
        if self.is_photographic:
            objectives = [AugmentSource(RandomCropFlipJitter(0.4)), *objectives]
        add_weight_decay(model)
        trainer = kf.Trainer(model, objectives, guard=False)
        optimizer = keras.optimizers.SGD(schedule, momentum=0.9, nesterov=self.is_photographic)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(optimizer, loss, metrics=["accuracy"])
        selection = keras.callbacks.EarlyStopping(
            "val_accuracy", patience=epoch_count, mode="max", restore_best_weights=True
        )
        history = trainer.fit(
            iterate_batches(sources, self.image_count, config.seed),
            steps_per_epoch=steps // epoch_count,
            epochs=epoch_count,
            validation_data=tuple(map(np.concatenate, zip(*validation, strict=True))),
            validation_batch_size=128,
            callbacks=[selection],
            verbose=0,
        ).history
        return {
            "steps_run": steps // epoch_count * epoch_count,
            "selected_epoch": selection.best_epoch + 1,
            "curves": summarize_history(history),
        }


def iterate_batches(
    sources: Sequence[LabeledImages], image_count: int, seed: int
) -> Iterator[LabeledImages]:
    """Yield `image_count` shuffled images, then as many partners from uniformly drawn domains."""
    rng = np.random.default_rng(seed)
    images, labels = map(np.concatenate, zip(*sources, strict=True))
    sizes = np.array([len(x) for _, x in sources])
    while True:
        order = rng.permutation(len(labels))[: len(labels) // image_count * image_count]
        for rows in order.reshape(-1, image_count):
            domains = rng.integers(len(sources), size=image_count)
            partners = (sizes.cumsum() - sizes)[domains] + rng.integers(sizes[domains])
            indices = np.concatenate([rows, partners])
            yield images[indices], labels[indices]


PACS = Protocol(
    datasets.PACS_DOMAINS,
    datasets.read_pacs,
    resnet.load_resnet,
    image_size=224,
    image_count=16,
    learning_rate=1e-3,
    decay_start=0.8,
    is_photographic=True,
)
DIGITS = Protocol(
    digit_domains.DOMAINS,
    digit_domains.read_split,
    digit_domains.create_network,
    image_size=32,
    image_count=128,
    learning_rate=0.05,
    decay_start=0.4,
    is_photographic=False,
)
