"""Training steps on a GPU, and DINOv2's features, against `torch_cases.py`."""

import functools
import os
import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import keras_fact as kf
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.methods import METHODS
from keras_fact.models import OutputSpec, backbones, precision
from tools.benchmarks import fixtures
from tools.benchmarks.timing import run_in_subprocess, time_steps
from tools.records import Record

BATCH_SIZE, IMAGE_SIZE, TIMED_STEP_COUNT = 32, 224, 100


def time_torch_case(python: str, *arguments: str) -> float:
    """Return the milliseconds that the script prints, in the interpreter `python`."""
    command = [python, str(Path(__file__).with_name("torch_cases.py")), *arguments]
    # Its directory has modules whose names would hide those of PyTorch's dependencies.
    environment = os.environ | {"PYTHONSAFEPATH": "1"}
    return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def measure_gpu_steps(python: str) -> Iterator[Record]:
    """Time `fit` on a ResNet-18, with its reader, in the precision that `compare` chooses."""
    for method in "mec", "fact":
        seconds, _ = run_in_subprocess(functools.partial(time_resnet_step, method))
        yield {
            "case": f"{method.upper()}, ResNet-18, {BATCH_SIZE}×{IMAGE_SIZE} px",
            "ms": 1e3 * seconds,
            "baseline_ms": time_torch_case(python, f"resnet-{method}"),
            "compiled_ms": time_torch_case(python, f"resnet-{method}", "--compile"),
        }


def time_resnet_step(
    method: str, image_size: int = IMAGE_SIZE, steps: int = TIMED_STEP_COUNT
) -> float:
    """Return the mean seconds after the first tenth of the steps, as the device runs behind."""
    source = fixtures.create_labeled_noise(BATCH_SIZE * (steps + 1), image_size)
    model = fixtures.create_resnet18(image_size)
    batches = kf.data.pool(source, BATCH_SIZE)
    if method == "mec":
        model, batches = kf.convert(model, source), kf.data.pair(source, source[0], BATCH_SIZE)
    trainer = fixtures.compile_model(kf.Trainer(model, [METHODS[method]()]), use_adam=True)
    with precision.training_precision_scope(model):
        durations = time_steps(trainer, batches, steps)[steps // 10 + 1 :]
    return sum(durations) / len(durations)


def measure_dinov2(python: str) -> Iterator[Record]:
    seconds, _ = run_in_subprocess(time_dinov2)
    yield {
        "case": f"DINOv2-S features, {BATCH_SIZE}×{IMAGE_SIZE} px",
        "ms": 1e3 * seconds,
        "baseline_ms": time_torch_case(python, "dinov2"),
    }


def time_dinov2() -> float:
    """Return the best seconds for one batch of new images, with their hashes and the cache."""
    model = backbones.load_preset("hf://facebook/dinov2-small", (IMAGE_SIZE, IMAGE_SIZE), 2)
    backbones.freeze_transformer(model)
    images = fixtures.create_labeled_noise(4 * BATCH_SIZE, IMAGE_SIZE)[0]
    with tempfile.TemporaryDirectory() as directory:
        os.environ["KERAS_FACT_CACHE"] = directory
        backbone = FrozenBackbone(model, OutputSpec.from_model(model), images.shape[1:])
        batches = iter(images.reshape(4, BATCH_SIZE, *images.shape[1:]))
        return min(
            timeit.repeat(lambda: backbone.extract_features(next(batches)), number=1, repeat=4)
        )
