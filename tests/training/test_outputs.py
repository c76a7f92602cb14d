"""The trainer reads its classifier's inputs and outputs as the classifier declares them."""

import keras
import numpy as np
import pytest
from keras import layers, losses

import keras_fact as kf
from keras_fact.objectives import FACT, MEC, Entropy
from tests import reference
from tests.helpers import (
    SHAPE,
    assert_close,
    create_classifier,
    create_images,
    create_paired_batch,
    create_trainer,
    fit_model,
    needs_tensorflow,
    to_numpy,
)
from tests.training.trainers import create_eager_trainer


@pytest.mark.filterwarnings("ignore:.*received `from_logits=True`")
@pytest.mark.parametrize("has_cast", [False, True])
def test_a_softmax_is_not_applied_twice_for_a_loss_that_takes_logits(has_cast):
    model, (x, y) = create_classifier(activation="softmax"), create_paired_batch()
    kernel, bias = model.get_weights()
    if has_cast:
        model = keras.Model(model.inputs[0], keras.ops.cast(model.outputs[0], "float64"))
    logits = {domain: images.reshape(8, -1) @ kernel + bias for domain, images in x.items()}
    history = fit_model(create_eager_trainer(model, [Entropy()]), x, y)
    assert_close(
        history["supervised_loss"][0], reference.compute_cross_entropy(logits["source"], y).mean()
    )
    assert_close(history["entropy_loss"][0], reference.compute_entropy(logits["target"]).mean())


@needs_tensorflow
def test_the_loss_of_a_confident_misclassification_is_not_clipped():
    model, (x, y) = create_classifier(activation="softmax"), create_paired_batch()
    model.set_weights([0 * model.get_weights()[0], np.array([40, 0, 0])])
    trainer = create_trainer(model, [Entropy()], loss=losses.SparseCategoricalCrossentropy())
    assert_close(fit_model(trainer, x, y)["supervised_loss"][0], 40 * np.mean(y > 0))


def test_the_default_augmenters_follow_a_channels_first_model():
    stack = [layers.MaxPooling2D(data_format="channels_first"), layers.Flatten(), layers.Dense(3)]
    trainer = create_trainer(keras.Sequential([keras.Input((4, 6, 4)), *stack]), [FACT(), MEC()])
    trainer.build((None, 4, 6, 4))
    # Each channel is constant, which no spatial augmentation can change.
    images = create_images(8, shape=(4, 1, 1)) * np.ones((6, 4), "float32")
    for objective in trainer.objectives:
        assert to_numpy(objective.augment(images)).std(axis=(2, 3)).max() < 1e-3


def test_arrays_on_different_scales_are_refused():
    x, y = create_paired_batch()
    with pytest.raises(ValueError, match="one value range"):
        fit_model(
            create_trainer(create_classifier(), [MEC()]), x | {"target": 255 * x["source"]}, y
        )


@needs_tensorflow
def test_a_trainer_exports_the_input_shape_of_its_classifier(tmp_path):
    import tensorflow as tf

    stack = [keras.Input((None, None, 2)), layers.GlobalMaxPooling2D(), layers.Dense(3)]
    trainer, x = kf.Trainer(keras.Sequential(stack)), create_images(2, shape=(9, 9, 2))
    trainer.build((None, *SHAPE))
    trainer.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(x), trainer.classifier(x))
