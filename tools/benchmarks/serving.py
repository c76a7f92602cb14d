"""A converted, folded and exported model, against Keras's export of the original."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf
from keras.applications import MobileNetV2

import keras_fact as kf
from keras_fact.experiments.networks import unet
from tools.benchmarks.fixtures import create_resnet18, create_smooth_images
from tools.benchmarks.timing import time_calls
from tools.records import Record

# With oneDNN, Keras's export runs a single image on a reference kernel, which is no fair baseline.
BATCH_SIZE = 8


def measure_serving() -> Iterator[Record]:
    images = tf.constant(create_smooth_images(BATCH_SIZE))
    for name, create_model in (
        ("ResNet-18", create_resnet18),
        ("MobileNetV2", partial(MobileNetV2, weights=None, classifier_activation=None)),
        ("U-Net", unet),
    ):
        original = create_model()
        folded = kf.fold(kf.convert(original, create_smooth_images(16)))
        plain = _export_and_load(partial(original.export, verbose=False))
        ours = _export_and_load(partial(kf.export_for_serving, folded, from_logits=True))
        plain_seconds, seconds = time_calls([partial(x.serve, images) for x in (plain, ours)])
        case = f"{name}, batches of {BATCH_SIZE}"
        yield {"case": case, "ms": 1e3 * seconds, "baseline_ms": 1e3 * plain_seconds}


def _export_and_load(export: Callable[[str], object]) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        export(directory)
        return tf.saved_model.load(directory)
