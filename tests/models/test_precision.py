import keras
import pytest
from keras import layers, ops

from keras_fact.adaptation.recipe import Recipe
from keras_fact.backend import devices
from keras_fact.models import precision
from keras_fact.objectives import FACT
from tests.helpers import (
    assert_close,
    compute_accuracy,
    create_blob_classifier,
    create_blobs,
    create_images,
    create_segmenter,
    needs_tensorflow,
)


def test_a_gpu_trains_the_body_in_bfloat16_and_the_model_stays_float32(monkeypatch):
    model, x = create_segmenter(), 255 * create_images(2, shape=(8, 8, 1))
    expected = model(x)

    def list_dtypes():
        return [layer.compute_dtype for layer in model.layers]

    with precision.training_precision_scope(model):
        assert set(list_dtypes()) == {"float32"}
    monkeypatch.setattr(devices, "has_bfloat16_gpus", lambda: True)
    with precision.training_precision_scope(model):
        assert list_dtypes() == ["float32"] * 2 + ["bfloat16"] * 7 + ["float32"]
        assert_close(model(x), expected, 0.02)
    assert_close(model(x), expected, 0)


@pytest.mark.slow
def test_the_recipe_learns_in_bfloat16_and_returns_a_float32_model(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16_gpus", lambda: True)
    x, y = create_blobs([1] * 4)
    model, _ = Recipe(40, learning_rate=0.02).train(create_blob_classifier(), (x, y), x, [FACT()])
    assert {layer.dtype_policy.name for layer in model.layers} == {"float32"}
    assert compute_accuracy(model, x, y) > 0.9


@needs_tensorflow
@pytest.mark.parametrize(
    "resize",
    [
        lambda x: layers.UpSampling2D(interpolation="bilinear")(x),
        lambda x: layers.Resizing(8, 8)(x),
        lambda x: ops.image.resize(x, (8, 8)),
    ],
    ids=["UpSampling2D", "Resizing", "operation"],
)
def test_the_gradient_of_an_interpolation_compiles_under_the_gpu_policy(resize, monkeypatch):
    import tensorflow as tf

    def compute_gradient():
        with tf.GradientTape() as tape:
            loss = ops.mean(model(create_images(2, shape=(4, 4, 1))))
        return tape.gradient(loss, model.trainable_weights[0].value)

    monkeypatch.setattr(devices, "has_bfloat16_gpus", lambda: True)
    images = keras.Input((4, 4, 1))
    model = keras.Model(images, layers.Conv2D(1, 1)(resize(layers.Conv2D(2, 1)(images))))
    expected = compute_gradient()
    with precision.training_precision_scope(model):
        assert_close(
            tf.function(compute_gradient, autograph=False, jit_compile=True)(), expected, 0.02
        )
