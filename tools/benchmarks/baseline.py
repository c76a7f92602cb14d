"""The library against research code: both papers' formulas in PyTorch and NumPy."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import keras_fact as kf
from keras_fact.experiments.networks import digits_network
from tools.benchmarks.fixtures import compile_model, create_labeled_noise, create_resnet18
from tools.benchmarks.layer_timing import time_mix, time_whitening
from tools.benchmarks.timing import run_command, run_in_subprocess, time_steps
from tools.records import Record

# Returns our seconds, and then those of the case's lower bound, if it has one.
Case = Callable[[], tuple[float, ...]]


def time_dwt_step() -> tuple[float]:
    source = create_labeled_noise(1024, 28, channels=1)
    trainer = compile_model(kf.Trainer(digits_network(), [kf.objectives.Entropy()]), use_adam=True)
    return (min(time_steps(trainer, kf.data.pair(source, source[0], 32), 100)),)


def time_fact_step() -> tuple[float]:
    trainer = compile_model(kf.Trainer(create_resnet18(), [kf.objectives.FACT()]))
    return (min(time_steps(trainer, kf.data.pool(create_labeled_noise(64, 224), 16), 4)),)


# Under the names that the baseline's script takes.
CASES: dict[str, Case] = {
    "mix-128x32": partial(time_mix, 128, 32),
    "mix-32x224": partial(time_mix, 32, 224),
    "whitening-64x28x32": partial(time_whitening, 64, 28, 32),
    "whitening-36x56x64": partial(time_whitening, 36, 56, 64),
    "whitening-36x56x256": partial(time_whitening, 36, 56, 256),
    "dwt-step": time_dwt_step,
    "fact-step-16x224": time_fact_step,
}


def measure_baseline(python: str, script: str) -> Iterator[Record]:
    """Run each case here and with the baseline's `script`, each in a process of its own."""
    for name, case in CASES.items():
        (seconds, *lower_bounds), mebibytes = run_in_subprocess(case)
        output, baseline_mebibytes = run_command([python, script, name])
        yield {
            "case": name,
            "ms": 1e3 * seconds,
            "mib": mebibytes,
            "baseline_ms": float(*json.loads(output).values()),
            "baseline_mib": baseline_mebibytes,
            "lower_bound_ms": 1e3 * lower_bounds[0] if lower_bounds else None,
        }
