import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.layers import FourierAmplitudeMix, RandomAffineBlur
from keras_fact.models import get_metadata
from keras_fact.objectives import FACT, MEC
from tests.helpers import (
    assert_close,
    create_classifier,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_learned_state,
    get_values,
    needs_tensorflow,
    run_python,
)
from tests.training.trainers import create_eager_trainer

RESUME_SCRIPT = """
import sys, keras, numpy as np
from tests.helpers import fit_model, create_paired_batch, get_values
trainer, (x, y) = keras.saving.load_model(sys.argv[1]), create_paired_batch()
loaded = [trainer.predict(x["target"], verbose=0)]
loaded += get_values(trainer.weights + trainer.optimizer.variables)
fit_model(trainer, x, y, initial_epoch=2, epochs=8)
np.savez(sys.argv[2], *loaded, *get_values(trainer.weights))
"""


@pytest.mark.slow
def test_a_trainer_reloaded_in_a_new_process_matches_an_uninterrupted_run(tmp_path):
    model = create_whitening_classifier(layers.BatchNormalization(), layers.Dropout(0.2, seed=1))
    objectives = [
        FACT(augmenter=FourierAmplitudeMix(seed=2)),
        MEC(augmenter=RandomAffineBlur(seed=3)),
    ]
    trainer, (x, y), saved = (
        create_trainer(model, objectives, "adam", guard=True),
        create_paired_batch(),
        [],
    )

    def save_trainer(epoch, logs):
        if epoch == 1:
            trainer.save(tmp_path / "trainer.keras")
            saved.extend(
                [model(x["target"]), *get_values(trainer.weights + trainer.optimizer.variables)]
            )

    fit_model(
        trainer,
        x,
        y,
        epochs=8,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=save_trainer)],
    )
    run_python("-c", RESUME_SCRIPT, tmp_path / "trainer.keras", tmp_path / "resumed.npz")
    assert_close(
        list(np.load(tmp_path / "resumed.npz").values()), saved + get_values(trainer.weights)
    )


def test_weights_saved_without_the_guard_or_balanced_labels_load_into_the_defaults(tmp_path):
    saved, loaded = (
        create_eager_trainer(create_whitening_classifier(), [MEC(perturb_both=True)]),
        create_eager_trainer(create_whitening_classifier(), [MEC()], guard=True),
    )
    fit_model(saved, *create_paired_batch())
    saved.save_weights(tmp_path / "run.weights.h5")
    loaded.load_weights(tmp_path / "run.weights.h5")
    assert_close(get_learned_state(loaded), get_learned_state(saved), 0)


def test_weights_load_after_the_backbone_is_unfrozen(tmp_path):
    trainers = [create_eager_trainer(create_whitening_classifier(), [FACT()]) for _ in range(2)]
    trainers[0].classifier.layers[0].trainable = False
    fit_model(trainers[0], *create_paired_batch(), epochs=2)
    trainers[0].classifier.trainable = True
    trainers[0].compile("sgd", trainers[0].loss)
    fit_model(trainers[0], *create_paired_batch())
    trainers[0].save_weights(tmp_path / "run.weights.h5")
    trainers[1].load_weights(tmp_path / "run.weights.h5")
    assert_close(*map(get_learned_state, trainers), 0)


@pytest.mark.slow
@needs_tensorflow
def test_export_contains_only_the_student(tmp_path):
    import tensorflow as tf

    trainer, (x, y) = (
        create_eager_trainer(create_whitening_classifier(), [FACT(), MEC()]),
        create_paired_batch(),
    )
    fit_model(trainer, x, y, epochs=2)
    trainer.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(x["target"]), trainer.predict(x["target"], verbose=0))
    assert len(served.variables) == len(trainer.classifier.weights)


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_saved_trainer_keeps_the_class_names_and_the_range_of_its_data(is_converted, tmp_path):
    model, (x, y) = create_classifier(layers.BatchNormalization()), create_paired_batch()
    trainer = create_trainer(kf.convert(model) if is_converted else model, run_eagerly=True)
    fit_model(trainer, kf.data.pool((x["source"], y), 8, class_names=["c", "a", "b"]))
    trainer.save(tmp_path / "trainer.keras")
    metadata = get_metadata(keras.saving.load_model(tmp_path / "trainer.keras").classifier)
    assert (metadata.class_names, metadata.preprocessing.rescaling) == (
        ("c", "a", "b"),
        (1 / 255, 0),
    )
