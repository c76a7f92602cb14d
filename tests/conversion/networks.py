"""Models with nested, shared and branched layers, and non-identity normalizations."""

import keras
import numpy as np
from keras import layers, ops

from keras_fact.models import graph
from tests.helpers import SHAPE, create_images, to_numpy


def initialize_batch_norms(model, x):
    """Set each batch normalization's statistics from `x`, and randomize its scale and offset."""
    rng = np.random.default_rng(0)
    norms = [n for n in graph.flatten_layers(model) if isinstance(n, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
        for weight in norm.trainable_weights:
            weight.assign(to_numpy(weight) + rng.uniform(-0.2, 0.2, weight.shape))
    model(x, training=True)
    return model


def create_conv_block(width, name=None):
    stack = [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
    return keras.Sequential(stack, name=name)


def create_branched_model():
    x = inner_input = keras.Input(SHAPE)
    x = create_conv_block(6, "stem")(layers.Normalization(mean=0.5, variance=0.1)(x))
    shared = create_conv_block(6)
    x = shared(x) + shared(ops.flip(x, 1))
    x = layers.BatchNormalization(name="after_sum")(x)
    x = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, use_bias=False)(x)
    x = layers.BatchNormalization(scale=False, name="after_depthwise")(x)
    x = layers.BatchNormalization(center=False, name="after_separable")(
        layers.SeparableConv2D(8, 1)(x)
    )
    branch = layers.Conv2D(8, 1)(x)
    x = layers.BatchNormalization(name="on_a_branch")(branch) * ops.sigmoid(branch)
    x = layers.BatchNormalization(name="after_tanh")(layers.Conv2D(8, 1, activation="tanh")(x))
    x = layers.BatchNormalization(axis=1, name="on_rows")(layers.Conv2D(4, 1)(x))
    base = initialize_batch_norms(keras.Model(inner_input, x, name="base"), create_images(64))
    base.trainable = False

    inputs = keras.Input(SHAPE)
    x = layers.Dropout(0.5)(base(layers.RandomFlip()(inputs), training=False))
    x = layers.BatchNormalization(name="head_norm")(layers.Dense(8)(layers.Flatten()(x)))
    return initialize_batch_norms(keras.Model(inputs, layers.Dense(3)(x)), create_images(64))


def create_sequential_model():
    stack = [
        keras.Input(SHAPE),
        create_conv_block(8),
        create_conv_block(4),
        layers.Flatten(),
        layers.Dense(3),
    ]
    return initialize_batch_norms(keras.Sequential(stack), create_images(64))


def create_model_without_batch_norm():
    stack = [layers.Conv2D(8, 2, name="patches"), layers.LayerNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input(SHAPE), *stack, layers.Dense(3)])


class WrapperLayer(layers.Layer):
    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def build(self, shape):
        if not self.inner.built:
            self.inner.build(shape)

    def call(self, x):
        return self.inner(x)

    def get_config(self):
        return super().get_config() | {"inner": self.inner}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config.pop("inner")), **config)


def assert_same_outputs(model, original, x):
    """Assert an error below 1e-3 of the variation between images, so constant outputs fail."""
    expected = original.predict(x, verbose=0)
    error = np.abs(model.predict(x, verbose=0) - expected).max()
    assert error < 1e-3 * np.abs(expected - expected.mean(0)).max()
