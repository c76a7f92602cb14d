import keras
import pytest

from keras_fact.callbacks import TargetMonitor
from tests.helpers import create_classifier, create_labeled_batch, create_trainer, fit_model


def test_early_stopping_monitors_target_score_regardless_of_callback_order():
    trainer, (x, y) = create_trainer(create_classifier()), create_labeled_batch(30)
    monitor = TargetMonitor((x + 0.1, y))
    early_stopping = keras.callbacks.EarlyStopping(
        "target_score", patience=9, mode="max", restore_best_weights=True
    )
    history = fit_model(trainer, x, y, epochs=4, callbacks=[early_stopping, monitor])
    restored_score = monitor.score_model(trainer)["target_score"]
    assert restored_score == pytest.approx(max(history["target_score"]))
    assert len(set(history["target_score"])) == len(history["target_balance"]) == 4
