import pytest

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
