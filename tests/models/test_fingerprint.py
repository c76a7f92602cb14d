import functools
import types

import keras
import pytest
from keras import layers, ops

from keras_fact.models.fingerprint import hash_architecture
from keras_fact.models.rebuilding import rebuild_model
from tests.helpers import create_images, create_segmenter


class Clip(layers.Layer):
    """Its config omits the limit."""

    def call(self, x):
        return ops.minimum(x, self._settings.limit)


def apply_custom_layer(x, limit):
    layer = Clip()
    layer._settings = types.SimpleNamespace(limit=limit)
    return layer(x)


def apply_edited_code(x, limit):
    def clip_low(x):
        return ops.minimum(x, 1)

    def clip_high(x):
        return ops.minimum(x, 2)

    return layers.Activation({1: clip_low, 2: clip_high}[limit])(x)


def apply_skip_connection(x, index):
    tensors = [x, layers.ReLU()(x)]
    return layers.Add()([layers.ReLU(6)(tensors[1]), tensors[index - 1]])


VARIANTS = {
    "setting": lambda x, n: layers.ReLU(n)(x),
    "nested setting": lambda x, n: keras.Sequential([layers.ReLU(n)])(x),
    "activation": lambda x, n: layers.Dense(2, ["relu", "relu6"][n - 1])(x),
    "operation": lambda x, n: ops.clip(x, 0, n),
    "call argument": lambda x, n: layers.Dropout(0.5)(x, training=n == 1),
    "precision": lambda x, n: layers.ReLU(dtype=f"float{32 * n}")(x),
    "closure": lambda x, n: layers.Lambda(lambda x: ops.minimum(x, n))(x),
    "partial": lambda x, n: layers.Activation(functools.partial(ops.minimum, x2=n))(x),
    "custom layer": apply_custom_layer,
    "code": apply_edited_code,
    "connection": apply_skip_connection,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_hash_changes_with_the_function_and_not_with_names(variant):
    def compute_hash(value):
        inputs = keras.Input((2,))
        return hash_architecture(keras.Model(inputs, VARIANTS[variant](inputs, value)))

    assert compute_hash(1) == compute_hash(1) != compute_hash(2)


def test_a_called_copied_or_reloaded_model_keeps_its_hash(tmp_path):
    model = create_segmenter()
    expected = hash_architecture(model)
    model(create_images(2, shape=(4, 4, 1)))
    model.save(tmp_path / "model.keras")
    others = model, rebuild_model(model), keras.saving.load_model(tmp_path / "model.keras")
    assert [hash_architecture(x) for x in others] == [expected] * 3
