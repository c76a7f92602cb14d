"""The library against research code: both papers' formulas in PyTorch and NumPy."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

import keras

import keras_fact as kf
from keras_fact.experiments.networks import digits_network
from tools.benchmarks.fixtures import compile_model, create_labeled_noise, create_resnet18
from tools.benchmarks.layer_shapes import time_mix, time_whitening
from tools.benchmarks.timing import run_in_subprocess, time_steps
from tools.records import Record

# Returns our seconds, and then those of the case's lower bound, if it has one.
Case = Callable[[], tuple[float, ...]]


def time_dwt_step() -> tuple[float]:
    source = create_labeled_noise(1024, 28, channels=1)
    trainer = compile_model(kf.Trainer(digits_network(), [kf.objectives.Entropy()]), use_adam=True)
    return (min(time_steps(trainer, kf.data.pair(source, source[0], 32), 100)),)


def time_fact_step(policy: str) -> tuple[float]:
    keras.config.set_dtype_policy(policy)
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
    "fact-step-16x224": partial(time_fact_step, "float32"),
}


def measure_float32(command: list[str]) -> Iterator[Record]:
    """Run each case here and with the baseline's `command`, each in a process of its own."""
    for name, case in CASES.items():
        yield _measure_case(case, command, [name])


def measure_bfloat16(command: list[str]) -> Iterator[Record]:
    """Run the FACT step under `mixed_bfloat16`. It needs a processor with that type."""
    case = partial(time_fact_step, "mixed_bfloat16")
    for options in [], ["--tuned"]:
        yield _measure_case(case, command, ["fact-step-16x224", *options])


def _measure_case(case: Case, command: list[str], arguments: list[str]) -> Record:
    (seconds, *lower_bounds), mebibytes = run_in_subprocess(case)
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
        (baseline_milliseconds,) = json.loads(process.communicate()[0]).values()
    return {
        "case": " ".join(arguments),
        "ms": 1e3 * seconds,
        "mib": mebibytes,
        "baseline_ms": float(baseline_milliseconds),
        "baseline_mib": usage.ru_maxrss / 1024,
        "lower_bound_ms": 1e3 * lower_bounds[0] if lower_bounds else None,
    }
