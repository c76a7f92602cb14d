"""`Trainer` with `MEC()` and 20 labels, against a plain `fit`, on the blood cells."""

import functools
import itertools

import keras
import numpy as np

import keras_fact as kf
from tools.records import Record
from tools.sites import by_hand, user_models
from tools.sites.pairs import PAIRS, Pair, load_pair
from tools.tables.runs import RunConfig, Runs, compute_scores

_LABEL_COUNT, _LEARNING_RATE = 20, 3e-3


def generate_runs(config: RunConfig) -> Runs:
    steps = config.steps or 250

    def run(pair: Pair, method: str) -> Record:
        data = load_pair(config.data_dir, pair, user_models.get_image_size(user_models.SMALL, pair))
        model = user_models.load_model(user_models.SMALL, pair, data)
        rows = np.random.default_rng(config.seed).permutation(len(data.pool[1]))[:_LABEL_COUNT]
        labeled = data.pool[0][rows], data.pool[1][rows]
        if method != "MEC()":
            tuner = by_hand.FineTuner(model, pair.flips if "flips" in method else ())
            tuner.fit([data.source, labeled], steps, _LEARNING_RATE)
            return compute_scores(model, data.test)
        trainer = kf.Trainer(kf.convert(model, data.source), [kf.objectives.MEC()])
        schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(keras.optimizers.Adam(schedule), loss)
        batches = kf.data.pair(data.source, data.pool[0], 32, support_set=labeled, seed=config.seed)
        trainer.fit(batches.repeat(), steps_per_epoch=steps, verbose=0)
        return compute_scores(trainer.classifier, data.test)

    pairs = [pair for pair in PAIRS if pair.dataset == "blood_cells"]
    for pair, method in itertools.product(pairs, ("plain fit", "plain fit with flips", "MEC()")):
        settings = {"task": pair.name, "method": method, "steps": steps}
        yield settings, functools.partial(run, pair, method)
