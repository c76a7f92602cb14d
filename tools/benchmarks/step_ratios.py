"""The cost of a step of each method, in plain steps of the same converted network."""

from collections.abc import Iterator

import numpy as np

import keras_fact as kf
from tools.benchmarks import fixtures
from tools.benchmarks.timing import time_steps
from tools.records import Record

BATCH_SIZE, ROUND_COUNT = 32, 3


def measure_step_ratios() -> Iterator[Record]:
    """Interleave the methods, and take each one's best step."""
    for name, create_network, image_size, steps in (
        ("3 convolutions", fixtures.create_small_network, 61, 30),
        ("ResNet-18", fixtures.create_resnet18, 112, 1),
    ):
        source = fixtures.create_labeled_noise(256, image_size)
        pooled, paired = (
            kf.data.pool(source, BATCH_SIZE),
            kf.data.pair(source, source[0], BATCH_SIZE),
        )
        methods = {
            "plain": ([], pooled),
            "MEC()": ([kf.objectives.MEC()], paired),
            "FACT()": ([kf.objectives.FACT()], pooled),
            "FACT() with a target": ([kf.objectives.FACT()], paired),
        }
        runs = [
            (
                fixtures.compile_model(
                    kf.Trainer(kf.convert(create_network(image_size), source), objectives)
                ),
                batches,
            )
            for objectives, batches in methods.values()
        ]
        durations = [[min(time_steps(*run, steps)) for run in runs] for _ in range(ROUND_COUNT)]
        plain, *others = (1e3 * np.min(durations, axis=0)).tolist()
        for method, milliseconds in zip(list(methods)[1:], others, strict=True):
            case = f"{method}, {name}, {image_size} px"
            yield {"case": case, "unit": "ms", "plain": plain, "ours": milliseconds}
