"""The layers alone, each against a lower bound: a bare FFT, or `BatchNormalization`."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_fact as kf
from keras_fact.layers import domains
from tools.benchmarks.fixtures import create_labeled_noise
from tools.benchmarks.timing import time_calls


def time_compiled(function: Callable[..., object], *inputs: Any) -> float:
    """Return the best seconds of `function(*inputs)`, in graph mode or under XLA."""
    modes = [tf.function(function, jit_compile=xla, autograph=False) for xla in (False, True)]
    tensors = [tf.constant(x) for x in inputs]
    return min(time_calls([functools.partial(mode, *tensors) for mode in modes], min_seconds=1))


def time_mix(count: int, size: int) -> tuple[float, float]:
    """Return the seconds of a mix from uint8 pixels, and of a bare FFT and its inverse."""
    pixels, layer = create_labeled_noise(count, size)[0], kf.layers.FourierAmplitudeMix()
    planes = np.float32(pixels.transpose(0, 3, 1, 2))
    return (
        time_compiled(lambda x: layer(x, training=True), pixels),
        time_compiled(lambda x: tf.signal.irfft2d(tf.signal.rfft2d(x), (size, size)), planes),
    )


def time_whitening(count: int, size: int, channels: int) -> tuple[float, float]:
    """Return the seconds forward and backward on two domains, and those of batch normalization."""
    x, upstream = np.random.default_rng(0).random((2, count, size, size, channels), "float32")
    slices = [domains.Slice(domain, count // 2) for domain in domains.DOMAINS]

    def create_step(layer: keras.layers.Layer) -> Callable[..., Any]:
        def run_step(x: tf.Tensor, upstream: tf.Tensor) -> Any:
            with tf.GradientTape() as tape, domains.use_scope(domains.TrainingScope(slices)):
                tape.watch(x)
                y = layer(x, training=True)
            return y, tape.gradient(y, [x, *layer.trainable_weights], upstream)

        layer.build(x.shape)
        return run_step

    return (
        time_compiled(create_step(kf.layers.DomainWhitening(group_size=4)), x, upstream),
        time_compiled(create_step(keras.layers.BatchNormalization()), x, upstream),
    )
