"""A converted, folded and exported model, against Keras's export of the original."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

import keras_fact as kf
from keras_fact.experiments.networks import unet
from tools.benchmarks.fixtures import create_application, create_resnet18, create_smooth_images
from tools.benchmarks.timing import time_calls
from tools.records import Record


def measure_serving() -> Iterator[Record]:
    for name, create_model in (
        ("ResNet-18", create_resnet18),
        ("MobileNetV2", partial(create_application, "MobileNetV2")),
        ("U-Net", unet),
    ):
        original = create_model()
        folded = kf.fold(kf.convert(original, create_smooth_images(16)))
        plain, plain_megabytes = _export_and_load(partial(original.export, verbose=False))
        ours, megabytes = _export_and_load(partial(kf.export_for_serving, folded, from_logits=True))
        for batch_size in 1, 8:
            images = tf.constant(create_smooth_images(batch_size))
            plain_seconds, seconds = time_calls([partial(x.serve, images) for x in (plain, ours)])
            yield {
                "case": f"{name}, batches of {batch_size}",
                "ms": 1e3 * seconds,
                "megabytes": megabytes,
                "baseline_ms": 1e3 * plain_seconds,
                "baseline_megabytes": plain_megabytes,
            }


def _export_and_load(export: Callable[[str], object]) -> tuple[Any, float]:
    """Return the SavedModel that `export` writes, and its size in megabytes."""
    with tempfile.TemporaryDirectory() as directory:
        export(directory)
        byte_count = sum(file.stat().st_size for file in Path(directory).rglob("*"))
        return tf.saved_model.load(directory), byte_count / 1e6
