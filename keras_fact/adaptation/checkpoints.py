"""Checkpoints from which a run resumes after an interruption at any point."""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_fact.backend import keras_internals, read_json, write_atomically, write_json
from keras_fact.data import inputs
from keras_fact.models import is_untrained

History = dict[str, list[float]]
# The settings of a run and the hashes of its inputs, as JSON values.
Fingerprint = dict[str, Any]

_WEIGHTS_FILE, _HISTORY_FILE = "latest.weights.h5", "history.json"
_FINGERPRINT_FILE = "fingerprint.json"
_CHUNK_ROW_COUNT = 256


class StaleBackupError(FileExistsError):
    """A backup directory holds the checkpoint of a run with other inputs."""


class ProgressCallback(keras.callbacks.Callback):
    """Stops a run after exactly `steps`, keeps its logs, and saves both after each epoch."""

    def __init__(self, steps: int, directory: Path | None) -> None:
        super().__init__()
        self._steps, self._directory = steps, directory
        self.history: History = {}

    def restore(self, trainer: keras.Model) -> int:
        """Load any checkpoint into the built `trainer`, and return its number of finished steps."""
        if self._directory and (self._directory / _WEIGHTS_FILE).exists():
            self.history = read_json(self._directory / _HISTORY_FILE)
            trainer.optimizer.build(trainer.trainable_variables)
            trainer.load_weights(self._directory / _WEIGHTS_FILE)
        return int(trainer.run_state.steps.numpy())

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._step = epoch * self.params["steps"]

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        if self._step >= self._steps:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.pop("augment_loss", None)
        for name, value in {"step": self._step, **logs}.items():
            self.history[name] = [*self.history.get(name, [])[:epoch], float(value)]
        if self._directory:
            _save_checkpoint(self._directory, self.model, self.history)


def train_once(model: keras.Model, train: Callable[[], History], directory: Path | None) -> History:
    """Call `train`, which trains `model`, and save the result in `directory`. Or load it."""
    if directory is None:
        return train()
    if (directory / _WEIGHTS_FILE).exists():
        model.load_weights(directory / _WEIGHTS_FILE)
    else:
        _save_checkpoint(directory, model, train())
    return read_json(directory / _HISTORY_FILE)


def _save_checkpoint(directory: Path, model: keras.Model, history: History) -> None:
    # The weights are last: they determine where a run resumes.
    write_json(directory / _HISTORY_FILE, history)
    with write_atomically(directory / _WEIGHTS_FILE) as path:
        model.save_weights(path)


def validate_backup_fingerprint(
    directory: Path,
    settings: dict[str, Any],
    model: keras.Model,
    objectives: Sequence[keras.layers.Layer],
    source: Any,
    target: Any,
) -> None:
    """Record a run's inputs in `directory`. Raise if its checkpoint is from other inputs."""
    # Random initial weights differ between two processes that make the same call.
    weights = [] if is_untrained(model) else model.get_weights()
    fingerprint = {
        "settings": _hash_config(settings),
        "methods": _hash_config(keras.saving.serialize_keras_object(list(objectives))),
    } | hash_inputs(model, weights, source, target)
    if any(directory.rglob(_WEIGHTS_FILE)):
        if not (recorded := read_json(directory / _FINGERPRINT_FILE)):
            message = f"The checkpoint in {directory} does not record its inputs. Resuming it."
            warnings.warn(message, stacklevel=2)
        validate_fingerprint(recorded, fingerprint, directory)
    write_json(directory / _FINGERPRINT_FILE, fingerprint)


def validate_fingerprint(recorded: Fingerprint, fingerprint: Fingerprint, directory: Path) -> None:
    """Raise if the run in `directory` has `recorded` another value for a key of `fingerprint`."""
    if changed := [key for key, value in fingerprint.items() if recorded.get(key, value) != value]:
        raise StaleBackupError(
            f"{directory} holds a finished or unfinished run with other {' and '.join(changed)}. "
            "Repeat that run with its own inputs, or choose another `backup_dir`."
        )


def hash_inputs(
    model: keras.Model,
    weights: Sequence[np.ndarray],
    source: Any,
    target: Any,
    include_target_labels: bool = False,
) -> Fingerprint:
    """Return the hashes of the layers of `model`, of `weights`, and of the images of any domain."""
    layers = [x for x in keras_internals.flatten_layers(model) if not isinstance(x, keras.Model)]
    stock_layers = [x for x in layers if type(x).__module__.startswith("keras")]
    return {
        "layers": _hash_config(list(map(_describe_layer, stock_layers))),
        "weights": _hash_config([_hash_arrays(weight) for weight in weights]),
        "source images": source is not None and _hash_domains(source, labeled=True),
        "target images": target is not None and _hash_domains(target, include_target_labels),
    }


def _describe_layer(layer: keras.layers.Layer) -> Any:
    try:
        return layer.get_config()
    except NotImplementedError:  # As for a sublayer of DINOv2 that was given a dtype policy.
        return type(layer).__name__


def _hash_config(config: Any) -> str:
    def remove_generated(value: Any) -> Any:
        if isinstance(value, dict):
            kept = {k: v for k, v in value.items() if k not in ("name", "build_config", "metadata")}
            # The name of a dtype policy is its content.
            return (
                value
                if set(value) == {"name"}
                else {k: remove_generated(v) for k, v in kept.items()}
            )
        return list(map(remove_generated, value)) if isinstance(value, list) else value

    text = json.dumps(remove_generated(config), default=lambda x: type(x).__name__)
    # Fingerprints of format version 2 have this module under its name in that version.
    text = text.replace("objectives.equivariance", "adaptation.tasks.equivariance")
    return hashlib.sha256(text.encode()).hexdigest()


def _hash_arrays(*arrays: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(x.tobytes() for x in arrays)).digest())


def _hash_domains(data: Any, labeled: bool) -> str:
    """Hash the rows of each domain in a way that does not depend on their order."""

    def hash_rows(name: str, domain: Any) -> tuple[int, int]:
        row_hash = label_hash = 0
        for columns in inputs.iterate_chunks(domain, name, labeled):
            for start in range(0, len(columns[0]), _CHUNK_ROW_COUNT):
                chunk = (column[start : start + _CHUNK_ROW_COUNT] for column in columns)
                for image, *labels in zip(*chunk, strict=True):
                    row_hash += _hash_arrays(image, *labels)
                    label_hash += _hash_arrays(*labels)
        return row_hash, label_hash

    hashes = []
    for name, domain in inputs.list_domains(data, "source", labeled).items():
        row_hash, label_hash = hash_rows(name, domain)
        # The images of a randomly augmented stream differ on each pass.
        is_random = inputs.is_stream(domain) and hash_rows(name, domain)[0] != row_hash
        hashes.append([label_hash if is_random else row_hash, getattr(domain, "class_names", None)])
    return _hash_config(hashes)
