import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.layers import DomainWhitening
from keras_fact.objectives import FACT, MEC
from tests import reference
from tests.helpers import (
    SHAPE,
    Mirror,
    assert_close,
    create_classifier,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    fit_model,
    get_values,
    mirror_images,
)


@pytest.mark.parametrize(("momentum", "accumulation_steps"), [(0.7, None), (0.0, None), (0.7, 2)])
def test_the_teacher_ema_is_updated_once_per_optimizer_update(momentum, accumulation_steps):
    optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=accumulation_steps)
    trainer = create_trainer(
        create_classifier(), [FACT(augmenter=Mirror())], optimizer, momentum=momentum
    )
    expected = np.float64(trainer.classifier.get_weights()[0])
    for step in range(6):
        for _ in range(accumulation_steps or 1):
            trainer.train_on_batch(*create_labeled_batch())
        m = min(1 - 1 / (step + 1), momentum)
        expected = m * expected + (1 - m) * trainer.classifier.get_weights()[0]
        assert_close(trainer.teacher.shadows[0], expected, 1e-6)


def test_the_teacher_starts_as_the_student_and_follows_loaded_weights(tmp_path):
    trainer, path = (
        create_trainer(create_classifier(), [FACT(augmenter=Mirror())]),
        tmp_path / "start.weights.h5",
    )
    initial_weights = trainer.classifier.get_weights()
    trainer.classifier.save_weights(path)
    trainer.build((None, *SHAPE))
    assert_close(trainer.teacher_model().get_weights(), initial_weights, 0)

    fit_model(trainer, *create_labeled_batch(), epochs=3)
    average = get_values(trainer.teacher.shadows)
    assert not np.allclose(average[0], trainer.classifier.get_weights()[0])
    assert_close(trainer.teacher_model().get_weights(), average, 0)

    trainer.classifier.load_weights(path)
    fit_model(trainer, *create_labeled_batch())
    assert_close(get_values(trainer.teacher.shadows), trainer.classifier.get_weights(), 1e-6)


def test_optimizer_ema_does_not_reset_the_teacher():
    trainer = create_trainer(
        create_classifier(), [FACT(augmenter=Mirror())], keras.optimizers.SGD(0.1, use_ema=True)
    )
    fit_model(trainer, *create_labeled_batch(), epochs=3)
    average = get_values(trainer.teacher.shadows)
    assert_close(trainer.teacher_model().get_weights(), average, 0)


@pytest.mark.parametrize(
    "create_objective",
    [lambda: FACT(augmenter=Mirror()), lambda: MEC(augmenter=Mirror(), mean_teacher=True)],
)
def test_the_teacher_computes_both_domains_statistics_with_its_own_weights(create_objective):
    objective, (x, y) = create_objective(), create_paired_batch()
    model = create_classifier(layers.Dense(4, use_bias=False), DomainWhitening(2, momentum=0))
    trainer = create_trainer(model, [objective])
    fit_model(trainer, x, y, epochs=3)
    kernel = trainer.teacher.shadows[0].numpy()
    fit_model(trainer, x, y)
    source = mirror_images(x["source"]) if isinstance(objective, MEC) else x["source"]
    expected = [
        reference.compute_moments(images @ kernel, 2)[1] for images in (source, x["target"])
    ]
    assert_close(trainer.teacher_model().layers[1].moving_covariance, np.stack(expected))


@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_swap_ema_weights_does_not_reset_the_teacher(swap_on_epoch):
    model, (x, y) = create_classifier(*(layers.Dense(8) for _ in range(3))), create_labeled_batch()
    trainer = create_trainer(model, optimizer=keras.optimizers.Adam(0.05, use_ema=True))
    callbacks = [
        keras.callbacks.SwapEMAWeights(swap_on_epoch),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: trainer.teacher_model()),
    ]
    fit_model(trainer, x, y, batch_size=4, epochs=4, validation_data=(x, y), callbacks=callbacks)
    assert trainer.teacher.updates.numpy() == 8
