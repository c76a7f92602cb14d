"""Invalid batches and configurations leave the state unchanged and report the cause."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_fact as kf
from keras_fact.objectives import FACT, MEC
from tests.helpers import (
    assert_close,
    create_classifier,
    create_deterministic_objectives,
    create_images,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_learned_state,
    get_values,
    needs_tensorflow,
)
from tests.training.trainers import create_eager_trainer


@pytest.mark.slow
def test_a_non_finite_batch_is_skipped_and_counted():
    model = create_whitening_classifier(layers.BatchNormalization())
    trainer = create_trainer(model, create_deterministic_objectives(), "adam", metrics=["accuracy"])
    fit_model(trainer, *create_paired_batch(16), batch_size=8)
    for domain, invalid_value in ("source", np.nan), ("target", np.inf), ("target", 1e30):
        initial_state = get_learned_state(trainer), get_values(trainer.optimizer.variables)
        x, y = create_paired_batch(16)
        x[domain][3, 1, 1] = invalid_value
        logs = trainer.train_on_batch({k: v[:8] for k, v in x.items()}, y[:8], return_dict=True)
        assert logs["skipped_batches"] == 1
        assert_close(
            (get_learned_state(trainer), get_values(trainer.optimizer.variables)), initial_state, 0
        )

    history = fit_model(trainer, x, y, batch_size=8, epochs=2)
    assert history["skipped_batches"] == [1, 1]
    assert np.isfinite(list(history.values())).all()
    assert trainer.teacher.updates.numpy() == trainer.optimizer.iterations.numpy() == 4


@pytest.mark.parametrize(
    ("activation", "scale", "cause"),
    [
        (ops.tanh, np.nan, "images hold NaN"),
        (lambda x: ops.log(0 * x), 1, "loss or the activations"),
        (lambda x: ops.sqrt(ops.relu(x) * 0), 1, "gradients are not finite"),
    ],
)
def test_consecutive_skipped_batches_raise_with_the_cause(activation, scale, cause):
    trainer, (x, y) = (
        create_trainer(create_classifier(layers.Dense(2), layers.Lambda(activation))),
        create_labeled_batch(200),
    )
    initial_state = trainer.classifier.get_weights()
    with pytest.raises(FloatingPointError, match=cause):
        fit_model(trainer, scale * x, y, batch_size=2)
    assert_close(trainer.classifier.get_weights(), initial_state, 0)


@pytest.mark.slow
def test_the_loss_scale_is_halved_after_each_overflow():
    keras.config.set_dtype_policy("mixed_float16")
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01), 2.0**24)
    trainer = create_trainer(create_whitening_classifier(), [FACT()], optimizer)
    skipped_count = sum(fit_model(trainer, *create_labeled_batch(), epochs=16)["skipped_batches"])
    assert 0 < skipped_count < 16
    assert optimizer.dynamic_scale.numpy() == 2.0 ** (24 - skipped_count)
    assert trainer.teacher.updates.numpy() == 16 - skipped_count


def create_batch_with_invalid_label():
    x, y = create_labeled_batch(40)
    y[-1] = 3
    return x, y


def create_empty_dataset():
    return (kf.data.pool(create_labeled_batch(), 4).filter(lambda *_: False),)


def create_tensorflow_case(*case):
    return pytest.param(*case, marks=needs_tensorflow)


@pytest.mark.parametrize(
    ("objective_classes", "create_data", "message"),
    [
        ([MEC], create_labeled_batch, r"MEC needs unlabeled target images.*data\.pair"),
        (
            [MEC],
            lambda: (
                create_paired_batch()[0] | {"target": create_images(8, shape=(4, 4, 2))},
                create_paired_batch()[1],
            ),
            "Resize",
        ),
        (
            [MEC],
            lambda: ({"images": create_images(8)}, create_paired_batch()[1]),
            "Batches must be",
        ),
        (
            [MEC],
            lambda: ((create_images(8), create_images(8)), create_paired_batch()[1]),
            "Batches must be",
        ),
        ([FACT], lambda: create_labeled_batch(0), "is empty"),
        ([FACT], lambda: (create_images(8),), "no labels"),
        ([FACT], create_batch_with_invalid_label, "labels from 0 to 2, but the data has 3"),
        ([FACT], lambda: (create_images(8), -create_labeled_batch()[1]), "the data has -2, -1"),
        (
            [],
            lambda: (((create_images(2), np.array([0, 7])) for _ in range(9)),),
            "was not applied",
        ),
        create_tensorflow_case(
            [FACT], lambda: (kf.data.pool(create_batch_with_invalid_label(), 4),), "the data has 3"
        ),
        create_tensorflow_case(
            [FACT], lambda: (kf.data.pool(create_labeled_batch(), 4).take(0),), "is empty"
        ),
        create_tensorflow_case([FACT], create_empty_dataset, "is empty"),
    ],
)
def test_invalid_data_raises_before_any_weight_changes(objective_classes, create_data, message):
    trainer = create_trainer(
        create_whitening_classifier(), [objective_class() for objective_class in objective_classes]
    )
    initial_state = trainer.classifier.get_weights()
    with pytest.raises(ValueError, match=message):
        fit_model(trainer, *create_data())
    assert_close(trainer.classifier.get_weights(), initial_state, 0)


def test_ignore_class_passes_label_validation():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    trainer, (x, y) = create_eager_trainer(create_classifier(), loss=loss), create_labeled_batch()
    expected = loss(y - 1, trainer.classifier(x))
    assert_close(fit_model(trainer, x, y - 1)["loss"][0], expected)


def test_a_custom_loss_requires_from_logits():
    def compute_custom_loss(labels, logits):
        return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    with pytest.raises(ValueError, match="Pass `from_logits=True`"):
        fit_model(
            create_eager_trainer(create_classifier(), [FACT()], loss=compute_custom_loss),
            *create_labeled_batch(),
        )
    explicit_trainer = kf.Trainer(
        create_classifier(), create_deterministic_objectives(), from_logits=True, guard=False
    )
    explicit_trainer.compile(keras.optimizers.SGD(0.05), compute_custom_loss)
    assert_close(
        fit_model(explicit_trainer, *create_paired_batch()),
        fit_model(
            create_eager_trainer(create_classifier(), create_deterministic_objectives()),
            *create_paired_batch(),
        ),
    )


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: kf.Trainer(layers.Dense(2)), "must be a `keras.Model`"),
        (lambda: kf.Trainer(create_classifier(), [FACT]), "must be instances"),
        (lambda: kf.Trainer(create_classifier(), [FACT(), FACT()]), "pass `name=`"),
        (lambda: kf.Trainer(create_classifier()).fit(*create_labeled_batch()), "Call `compile"),
        (
            lambda: create_trainer(create_classifier()).evaluate(
                *create_labeled_batch(), domain="test"
            ),
            '"source" or "target"',
        ),
        (lambda: MEC(augmenter=abs), "must be a Keras layer"),
        (lambda: MEC(weight=-1), "at least 0"),
        (lambda: MEC().augment(create_images(4)[..., 0]), "channel axis"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()
