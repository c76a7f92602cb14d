import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.layers import DomainWhitening
from keras_fact.models import OutputSpec
from keras_fact.scoring.metrics import predict_probabilities
from tests.helpers import assert_close, create_images


def create_overconfident_model(*head):
    stack = [keras.Input((4, 4, 1)), layers.Rescaling(40, -20), layers.Flatten()]
    return keras.Sequential([*stack, *head])


@pytest.mark.parametrize(
    "create_head",
    [
        lambda: [layers.Dense(3, "softmax")],
        lambda: [layers.Dense(1)],
        lambda: [layers.Dense(3), DomainWhitening(1), layers.Softmax()],
    ],
    ids=["softmax", "binary logit", "normalized logits"],
)
def test_confidence_equals_accuracy_after_folding_and_saving(create_head, tmp_path):
    model, x = create_overconfident_model(*create_head()), create_images(98, shape=(4, 4, 1))
    spec = OutputSpec.from_model(model)
    classes = predict_probabilities(model, x, spec).argmax(1)
    labels = np.where(np.arange(98) < 69, classes, (classes + 1) % spec.class_count)
    kf.evaluation.calibrate(model, (x, labels)).save(tmp_path / "model.keras")
    folded = kf.fold(keras.saving.load_model(tmp_path / "model.keras"))
    probabilities = predict_probabilities(folded, x, spec)
    assert_close(probabilities.argmax(1), classes)
    assert probabilities.max(1).mean() == pytest.approx(0.7, abs=1e-3)


def test_a_head_that_is_not_linear_in_its_weights_is_refused():
    model = create_overconfident_model(layers.Dense(3, "tanh"), layers.Rescaling(9))
    with pytest.raises(ValueError, match="linear in the last layer"):
        kf.evaluation.calibrate(
            model, (create_images(30, shape=(4, 4, 1)), np.arange(30) % 3), from_logits=True
        )


def test_images_without_labels_are_refused():
    model = create_overconfident_model(layers.Dense(3))
    with pytest.raises(ValueError, match="needs labels"):
        kf.evaluation.calibrate(model, create_images(30, shape=(4, 4, 1)))
