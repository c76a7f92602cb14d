import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fact as kf
from tests.conversion.networks import (
    assert_same_outputs,
    create_sequential_model,
    initialize_batch_norms,
)
from tests.helpers import assert_close, create_classifier, create_images, to_numpy


class Block(layers.Layer):
    """A layer that cannot be rebuilt from its config."""

    def __init__(self, inner):
        super().__init__()
        self.branches = {"frozen": inner, "nested": keras.Sequential([layers.Dense(2)])}
        self.gain = self.add_weight((), "ones")
        self.apply_gain = lambda x: self.gain * x

    def call(self, x):
        return self.apply_gain(sum(branch(x) for branch in self.branches.values()))


def test_a_copy_preserves_attributes_missing_from_configs_and_shares_no_variables():
    block, x = Block(layers.Dense(2)), create_images(16)
    model = initialize_batch_norms(
        create_classifier(block, layers.Conv2D(4, 3), layers.BatchNormalization()), x
    )
    block.branches["frozen"].trainable = False
    model.layers[1].kernel.regularizer = keras.regularizers.L2(1.0)
    model.layers[1].kernel.constraint = keras.constraints.NonNeg()
    model.layers[1].bias.trainable = False
    model.compile("sgd", "mse", metrics=[lambda labels, outputs: ops.max(outputs)])

    converted = kf.convert(model, x)
    assert_same_outputs(converted, model, x)
    assert len(converted.trainable_weights) == len(model.trainable_weights) == 8
    assert_close(converted.losses, model.losses)
    assert converted.layers[1].kernel.constraint is model.layers[1].kernel.constraint
    assert not set(map(id, converted.variables)) & set(map(id, model.variables))
    expected = to_numpy(converted(x))
    block.gain.assign(0)
    assert_close(converted(x), expected, 0)


def test_a_normalization_keeps_its_regularizer_and_constraint(tmp_path):
    norm = layers.BatchNormalization(gamma_regularizer="l2", gamma_constraint="non_neg")
    model = initialize_batch_norms(create_classifier(layers.Conv2D(4, 3), norm), create_images(64))
    kf.convert(model, create_images(64)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.losses, model.losses, 1e-3)
    assert isinstance(loaded.layers[1].gamma.constraint, keras.constraints.NonNeg)


class UnitNormConv2D(layers.Conv2D):
    def convolution_op(self, inputs, kernel):
        return super().convolution_op(inputs, kernel / ops.sqrt(ops.sum(kernel**2, (0, 1, 2))))


def test_fold_leaves_the_kernel_of_a_subclass_unchanged():
    x = create_images(16)
    model = initialize_batch_norms(
        create_classifier(UnitNormConv2D(4, 3), layers.BatchNormalization()), x
    )
    assert_same_outputs(kf.fold(kf.convert(model, x)), model, x)


def test_fold_raises_if_the_outputs_would_change():
    model = create_sequential_model()
    convolution = model.layers[0].layers[0]
    convolution.convolution_op = lambda x, kernel: -ops.conv(x, kernel, padding="same")
    with pytest.raises(ValueError, match="`fold` would change the model's outputs"):
        kf.fold(model)


def test_dropout_that_is_active_at_inference_is_not_removed():
    images = keras.Input((50,))
    model = keras.Model(images, layers.Dropout(0.5)(images, training=True))
    assert np.any(to_numpy(kf.fold(model)(np.ones((2, 50)))) == 0)
