"""The baseline objectives: CORAL, DANN, MCC and self-ensembling."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.objectives import CORAL, DANN, MCC, SelfEnsembling
from tests import reference
from tests.helpers import (
    SHAPE,
    Mirror,
    assert_close,
    create_paired_batch,
    create_trainer,
    fit_model,
    get_values,
    mirror_images,
)


def create_nested_classifier():
    """Return a classifier whose features are computed inside an inner model."""
    inner = keras.Sequential([layers.Flatten(), layers.Dense(4, "tanh"), layers.Dense(3)])
    return keras.Sequential([keras.Input(SHAPE), inner, layers.Identity()])


def test_coral_dann_and_mcc_updates_match_the_reference_gradients(tmp_path):
    dann, (x, y) = DANN(0.5, ramp=0, units=5), create_paired_batch()
    trainer = create_trainer(create_nested_classifier(), [CORAL(3), dann, MCC(0.7, ramp=0)])
    trainer.build((None, *SHAPE))
    kernel, bias, *head = trainer.classifier.get_weights()
    hidden, *other_weights = get_values(dann.weights)

    def compute_loss_terms(first_kernel, hidden):
        s, t = (np.tanh(np.float64(x[d]).reshape(8, -1) @ first_kernel + bias) for d in x)
        logits = [features @ head[0] + head[1] for features in (s, t)]
        domain_logits = (
            np.maximum(np.vstack([s, t]) @ hidden + other_weights[0], 0) @ other_weights[1]
            + other_weights[2]
        )
        domain = reference.compute_cross_entropy(
            np.hstack([0 * domain_logits, domain_logits]), np.repeat([0, 1], 8)
        )
        initial_logits = np.tanh(x["target"].reshape(8, -1) @ kernel + bias) @ head[0] + head[1]
        confusion = reference.compute_class_confusion(logits[1], initial_logits)
        return np.array(
            [
                reference.compute_cross_entropy(logits[0], y).mean(),
                reference.compute_coral(s, t),
                domain.mean(),
                confusion,
            ]
        )

    history = fit_model(trainer, x, y)
    logged_losses = [history[f"{name}_loss"][0] for name in ("supervised", "coral", "dann", "mcc")]
    assert_close(np.array(logged_losses), compute_loss_terms(kernel, hidden))
    # The classifier maximizes the domain loss, and the discriminator minimizes it.
    gradient = reference.estimate_gradient(
        lambda k: compute_loss_terms(k, hidden) @ [1, 3, -0.5, 0.7], kernel
    )
    assert_close(trainer.classifier.get_weights()[0], kernel - 0.05 * gradient)
    gradient = reference.estimate_gradient(lambda h: 0.5 * compute_loss_terms(kernel, h)[2], hidden)
    assert_close(dann.weights[0], hidden - 0.05 * gradient)

    trainer.save(tmp_path / "run.keras")
    assert_close(
        get_values(keras.saving.load_model(tmp_path / "run.keras").weights),
        get_values(trainer.weights),
        0,
    )


@pytest.mark.parametrize("quantile", [0, 0.5])
def test_self_ensembling_loss_is_masked_by_teacher_confidence(quantile):
    model, (x, y) = create_nested_classifier(), create_paired_batch()
    student = np.array(model(mirror_images(x["target"])))
    confidence = reference.compute_softmax(2 * student).max(-1)
    threshold = float(quantile and np.quantile(confidence, quantile))
    trainer = create_trainer(model, [SelfEnsembling(threshold=threshold, augmenter=Mirror())])
    trainer.build((None, *SHAPE))
    trainer.teacher.record_student(model)
    trainer.teacher.updates.assign(1)
    trainer.teacher.shadows[2].assign(2 * model.weights[2])
    expected = reference.compute_squared_difference(2 * student, student) * (confidence > threshold)
    assert_close(fit_model(trainer, x, y)["self_ensembling_loss"][0], expected.mean(), 1e-6)


def test_feature_objectives_require_a_layer_with_a_kernel():
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten()])
    with pytest.raises(ValueError, match="has a `Dense`"):
        fit_model(create_trainer(model, [CORAL()]), *create_paired_batch())
