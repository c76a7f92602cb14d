"""A backbone's features on disk, keyed by its weights and by the pixels of each image."""

import contextlib
import hashlib
import os
import sqlite3
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

_DIRECTORY_VARIABLE, _DEFAULT_DIRECTORY = "KERAS_FACT_CACHE", "~/.cache/keras_fact"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS backbones (id INTEGER PRIMARY KEY, weights BLOB, probe_features BLOB);
CREATE TABLE IF NOT EXISTS features (backbone, image, value, PRIMARY KEY (backbone, image));
"""
_LOCK_TIMEOUT_SECONDS, _PROBE_TOLERANCE = 60, 1e-4


def hash_arrays(arrays: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


class FeatureCache:
    """The rows of one backbone. Each `store` is a transaction, so an interrupted run resumes.

    Args:
        weights: The backbone's weights.
        probe_features: Its features for fixed images. They identify what the weights do not:
            the graph, the preprocessing and the precision.
    """

    def __init__(self, weights: Iterable[np.ndarray], probe_features: np.ndarray) -> None:
        directory = Path(os.environ.get(_DIRECTORY_VARIABLE) or _DEFAULT_DIRECTORY).expanduser()
        self._path, self._rows = directory / "features.sqlite", dict[bytes, bytes]()
        self._backbone_id: int | None = None
        try:
            # Features reveal much about an image, so only their owner may read them.
            directory.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            self._backbone_id = self._register_backbone(hash_arrays(weights), probe_features)
        except (OSError, sqlite3.Error) as error:
            self._disable_disk(error)

    def load(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        """Return the float32 row of each key, or `None` if it is not stored."""
        rows = self._rows
        if self._backbone_id is not None:
            query = "SELECT image, value FROM features WHERE backbone = ? AND image = ?"
            with self._connect() as database:
                results = (database.execute(query, (self._backbone_id, key)) for key in keys)
                rows = dict(row for result in results for row in result)
        return [np.frombuffer(rows[key], "float32") if key in rows else None for key in keys]

    def store(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        rows = dict(zip(keys, (row.tobytes() for row in features.astype("float32")), strict=True))
        if self._backbone_id is not None:
            try:
                with self._connect() as database:
                    statement = "INSERT OR REPLACE INTO features VALUES (?, ?, ?)"
                    database.executemany(statement, [(self._backbone_id, *x) for x in rows.items()])
                    database.commit()
                return
            except sqlite3.Error as error:
                self._disable_disk(error)
        self._rows |= rows

    def _register_backbone(self, weights_key: bytes, probe_features: np.ndarray) -> int | None:
        probe = probe_features.astype("float32").ravel()
        with self._connect() as database:
            database.executescript(_SCHEMA)
            query = "SELECT id, probe_features FROM backbones WHERE weights = ?"
            for backbone_id, value in database.execute(query, (weights_key,)).fetchall():
                stored, tolerance = np.frombuffer(value, "float32"), _PROBE_TOLERANCE
                if stored.shape == probe.shape and np.allclose(
                    stored, probe, tolerance, tolerance * np.median(np.abs(probe))
                ):
                    return backbone_id
            statement = "INSERT INTO backbones VALUES (NULL, ?, ?)"
            backbone_id = database.execute(statement, (weights_key, probe.tobytes())).lastrowid
            database.commit()
        return backbone_id

    def _connect(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS))

    def _disable_disk(self, error: Exception) -> None:
        self._backbone_id = None
        warnings.warn(
            f"Features are kept for this run only, because {self._path} cannot be written: {error}."
            f" Delete that file, or set {_DIRECTORY_VARIABLE} to a writable directory.",
            stacklevel=2,
        )
