"""DWT's published digits protocol, on a shorter run. The last step is scored."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras

import keras_fact as kf
from keras_fact.data.sampler import BatchSampler
from keras_fact.experiments.networks import digits_network
from keras_fact.models import get_whitening_layers
from keras_fact.objectives import MEC, Entropy, Objective
from tools import datasets
from tools.records import Record
from tools.tables.runs import RunConfig, Runs, add_weight_decay, compute_scores, summarize_history

IMAGE_SIZE, BATCH_SIZE = 28, 32
POINT_COUNT = 10
# The authors divide the learning rate by 10 after 50 and after 80 of their 120 epochs.
_DECAY_STARTS = (50 / 120, 80 / 120)
METHODS: dict[str, Callable[[], Objective]] = {
    "DWT": lambda: Entropy(0.1, ramp=0),
    "DWT-MEC": MEC.from_paper,
    "DWT-MEC (MT)": lambda: MEC.from_paper(mean_teacher=True),
    "MEC()": MEC,
}


def generate_runs(config: RunConfig) -> Runs:
    steps = config.steps or 20_000
    read_split = functools.cache(
        functools.partial(datasets.read_npz, config.data_dir, image_size=IMAGE_SIZE)
    )

    def run_method(source: str, method: str) -> Record:
        model, test = digits_network(), read_split("mnist", "test")
        add_weight_decay(model)
        for layer in get_whitening_layers(model):
            layer.momentum = 0.9
        trainer = kf.Trainer(model, [METHODS[method]()], guard=False)
        schedule = keras.optimizers.schedules.PiecewiseConstantDecay(
            [int(x * steps) for x in _DECAY_STARTS], [1e-3, 1e-4, 1e-5]
        )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(keras.optimizers.Adam(schedule), loss)

        def score_epoch(epoch: int, logs: Any) -> None:
            logs["target_accuracy"] = compute_scores(model, test)["accuracy"]

        target = read_split("mnist", "train")[0]
        sampler = BatchSampler(read_split(source, "train"), target, BATCH_SIZE, config.seed)
        history = trainer.fit(
            sampler.iterate_forever(),
            steps_per_epoch=steps // POINT_COUNT,
            epochs=POINT_COUNT,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=score_epoch)],
            verbose=0,
        ).history
        return compute_scores(model, test) | {"curves": summarize_history(history)}

    for source, method in itertools.product(("usps", "svhn"), METHODS):
        settings = {"task": f"{source} to mnist", "method": method, "steps": steps}
        yield settings, functools.partial(run_method, source, method)
