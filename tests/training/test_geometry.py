"""Masks and values through `Trainer`."""

import functools

import keras
import numpy as np
import pytest
from keras import layers, losses, ops

import keras_fact as kf
from keras_fact.layers import RandomAffineBlur, RandomWarpStyle
from keras_fact.objectives import FACT, MCC, MEC, Entropy, SelfEnsembling
from tests import reference
from tests.helpers import (
    Mirror,
    assert_close,
    create_classifier,
    create_disks,
    create_paired_batch,
    create_segmenter,
    create_trainer,
    fit_model,
    get_values,
    mirror_images,
    needs_tensorflow,
)
from tests.training.trainers import create_eager_trainer


def create_threshold_model(outputs=2, activation=None):
    """Return a model that is exactly right on images that equal their masks."""
    head = layers.Conv2D(outputs, 1, activation=activation)
    model = keras.Sequential([keras.Input((None, None, 1)), head])
    signs = np.array([-1, 1][-outputs:])
    head.set_weights([100.0 * signs.reshape(1, 1, 1, -1), -50.0 * signs])
    return model


@pytest.mark.parametrize(
    ("outputs", "activation", "encode", "loss"),
    [
        (2, None, lambda m: m, losses.SparseCategoricalCrossentropy(True)),
        (2, "softmax", lambda m: np.eye(2, dtype="float32")[m], losses.CategoricalCrossentropy()),
        (1, "sigmoid", lambda m: np.float32(m[..., None]), losses.Dice()),
    ],
    ids=["sparse", "one-hot", "dice"],
)
def test_a_warp_moves_the_masks_and_the_pseudo_labels_with_the_images(
    outputs, activation, encode, loss
):
    masks = create_disks(8, size=32)[1]
    images = np.float32(masks[..., None])
    objective = MEC(augmenter=RandomAffineBlur(0.2, 0.3, 0, flip=True), ramp=0)
    model, optimizer = create_threshold_model(outputs, activation), keras.optimizers.SGD(0.0)
    trainer = create_trainer(model, [objective], optimizer, loss, guard=True, metrics=["accuracy"])
    history = fit_model(
        trainer, {"source": images, "target": images[::-1]}, encode(masks), sample_weight=np.ones(8)
    )
    # Unmoved masks would give an accuracy of about 0.85, and losses of over 0.5.
    assert history["accuracy"][0] > 0.99
    assert max(history["supervised_loss"][0], history["mec_loss"][0]) < 0.1
    assert objective.augmenter.moves_pixels


def test_ignored_pixels_and_rows_without_a_support_mask_add_no_loss():
    masks = create_disks(8)[1]
    images, wrong = np.float32(masks[..., None]), 1 - masks
    ignored = np.where(np.arange(16) < 8, masks, 255)
    is_support = np.arange(8) == 2
    x = {"source": images, "target": images, "target_weights": np.float32(is_support)}
    loss = losses.SparseCategoricalCrossentropy(True, ignore_class=255)
    trainer = create_trainer(create_threshold_model(), [Entropy()], keras.optimizers.SGD(0.0), loss)
    right_rows, wrong_rows = (
        fit_model(
            trainer, x | {"target_labels": np.where(is_support[:, None, None], a, b)}, ignored
        )
        for a, b in ((masks, wrong), (wrong, masks))
    )
    assert_close(
        [right_rows["supervised_loss"][0], wrong_rows["supervised_loss"][0]], [0, 100 / 8], 1e-3
    )


@needs_tensorflow
@pytest.mark.slow
def test_both_methods_train_on_batches_of_different_sizes():
    import tensorflow as tf

    def generate_batches():
        for size in [16, 24] * 12:
            images, masks = create_disks(4, size, seed=size)
            yield {"source": images, "target": images // 2}, masks

    images = tf.TensorSpec((4, None, None, 1), tf.uint8)
    signature = {"source": images, "target": images}, tf.TensorSpec((4, None, None), tf.int32)
    batches = tf.data.Dataset.from_generator(generate_batches, output_signature=signature)
    trainer = create_trainer(
        kf.convert(create_segmenter()), [FACT(), MEC()], keras.optimizers.Adam(0.03), guard=True
    )
    history = fit_model(trainer, batches, epochs=2)
    assert sum(history["skipped_batches"]) == 0
    assert history["supervised_loss"][1] < history["supervised_loss"][0]


def test_an_augmenter_that_cannot_move_the_masks_is_refused():
    images, masks = create_disks(4)
    trainer = create_trainer(create_segmenter(), [FACT(augmenter=layers.RandomFlip())])
    with pytest.raises(ValueError, match="RandomFlip, which would move the images but not their"):
        fit_model(trainer, images, masks)


def apply_dense(kernel, bias, images):
    return np.float64(images).reshape(len(images), -1) @ kernel + bias


def test_a_regression_has_squared_error_consistency():
    objectives = [FACT(2, ramp=0, augmenter=Mirror()), SelfEnsembling(3, augmenter=Mirror())]
    trainer = create_eager_trainer(create_classifier(outputs=2), objectives, loss="mse", guard=True)
    x, y = create_paired_batch()[0], np.float32(np.arange(16).reshape(8, 2))
    fit_model(trainer, x, y)
    trainer.teacher.shadows[0].assign(np.random.default_rng(0).normal(size=(60, 2)))
    s, t = (
        functools.partial(apply_dense, *get_values(weights))
        for weights in (trainer.classifier.weights, trainer.teacher.shadows)
    )
    clean, mixed, target = x["source"], mirror_images(x["source"]), mirror_images(x["target"])
    pairs = (
        (s(clean), y),
        (s(mixed), y),
        (t(clean), s(mixed)),
        (t(mixed), s(clean)),
        (t(target), s(target)),
    )
    expected = np.dot([0.5, 0.5, 2, 2, 3], [np.mean((a - b) ** 2) for a, b in pairs])
    assert_close(fit_model(trainer, x, y)["loss"][0], expected)


def test_the_images_of_a_regression_are_not_warped():
    augmenter = RandomWarpStyle(0, 0, sigma=0, translation=0.5)
    objectives, optimizer = [SelfEnsembling(augmenter=augmenter)], keras.optimizers.SGD(0.0)
    trainer = create_eager_trainer(create_classifier(outputs=1), objectives, optimizer, "mse")
    assert fit_model(trainer, *create_paired_batch())["self_ensembling_loss"][0] < 1e-9


@pytest.mark.parametrize("objective_class", [MEC, Entropy, MCC])
def test_an_objective_for_classes_refuses_a_regression_before_the_first_step(objective_class):
    trainer = create_trainer(create_classifier(outputs=1), [objective_class()], loss="mae")
    with pytest.raises(ValueError, match=r"needs class scores.*`SelfEnsembling`"):
        fit_model(trainer, *create_paired_batch())
    assert trainer.optimizer.iterations.numpy() == 0


def test_cross_entropy_dice_matches_its_formula():
    rng = np.random.default_rng(0)
    logits, masks = rng.normal(size=(2, 4, 5, 3)), rng.integers(-1, 3, (2, 4, 5))
    p, labels = reference.compute_softmax(logits[masks >= 0]), np.eye(3)[masks[masks >= 0]]
    dice = (2 * (p * labels).sum(0) + 1) / ((p + labels).sum(0) + 1)
    expected = -np.mean(np.log((p * labels).sum(1))) + 1 - dice.mean()
    assert_close(kf.losses.cross_entropy_dice(masks, ops.cast(logits, "float32")), expected)
