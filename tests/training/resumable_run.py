"""A short run with `BackupAndRestore`. Arguments: OUTPUT_DIRECTORY, `kill` or `resume`."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import keras
import numpy as np

from tests.helpers import (
    create_deterministic_objectives,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_values,
)


def run_training(scope, callbacks=()):
    """Return the epoch count, and a list of the last logs, the predictions and all weights."""
    with scope:
        model, optimizer = (
            create_whitening_classifier(synchronized=True),
            keras.optimizers.SGD(0.05, 0.9, global_clipnorm=1),
        )
        trainer = create_trainer(
            model, create_deterministic_objectives(), optimizer, metrics=["accuracy"]
        )
    x, y = create_paired_batch(24)
    history = fit_model(
        trainer,
        x,
        y,
        batch_size=8,
        epochs=6,
        validation_data=create_labeled_batch(),
        callbacks=callbacks,
    )
    logs = [history[name][-1] for name in sorted(history)]
    predictions = trainer.predict(x["target"], batch_size=8, verbose=0)
    return len(history["loss"]), [np.array(logs), predictions, *get_values(trainer.weights)]


class KillProcessCallback(keras.callbacks.Callback):
    """Kills the process after step 5, once no other worker needs its tensors for that step."""

    def __init__(self, output_directory):
        super().__init__()
        self.marker = Path(f"{output_directory}.ready")

    def on_train_batch_end(self, batch, logs=None):
        if self.model.run_state.steps.numpy() == 5:
            self.marker.touch()
            worker_count = self.model.distribute_strategy.num_replicas_in_sync
            while len(list(self.marker.parent.glob("*.ready"))) < worker_count:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    output_directory, mode = sys.argv[1:]
    scope = contextlib.nullcontext()
    if "TF_CONFIG" in os.environ:
        import tensorflow as tf

        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        scope = tf.distribute.MultiWorkerMirroredStrategy().scope()
    backup = keras.callbacks.BackupAndRestore(f"{output_directory}/backup")
    epoch_count, result = run_training(
        scope, [backup, KillProcessCallback(output_directory)] if mode == "kill" else [backup]
    )
    assert epoch_count == 5, "the first epoch should have come from the backup"
    np.savez(f"{output_directory}/result.npz", *result)
