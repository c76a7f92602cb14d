"""A backbone's features on disk, keyed by the backbone and by the pixels of each image."""

import contextlib
import hashlib
import os
import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

_DIRECTORY_VARIABLE = "KERAS_FACT_CACHE"
_DEFAULT_DIRECTORY = "~/.cache/keras_fact"
# About a million images, for DINOv2-S.
_MAX_BYTES = 2**31
_LOCK_TIMEOUT_SECONDS = 60
# Thread counts and devices round differently.
_PROBE_TOLERANCE = 1e-4
_SCHEMA = "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum INTEGER, value BLOB)"
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DELETE_OLDEST_QUARTER = """
DELETE FROM entries WHERE rowid IN
(SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT count(*) / 4 + 1 FROM entries))
"""


def hash_arrays(arrays: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


class FeatureCache:
    """The rows of one backbone. Each `store` is a transaction, so an interrupted run resumes.

    No failure of the file raises. A corrupt row is a miss, a corrupt file is replaced, and rows
    that cannot be written stay in memory.

    Args:
        backbone_key: A hash of the backbone's architecture and weights.
        probe_features: Its features for fixed images. They detect a change that the key does not
            cover, such as one in a library's code.
    """

    def __init__(self, backbone_key: bytes, probe_features: np.ndarray) -> None:
        directory = os.path.expanduser(os.environ.get(_DIRECTORY_VARIABLE) or _DEFAULT_DIRECTORY)
        self._path = Path(directory, "features.sqlite").absolute()
        self._prefix, self._is_on_disk = backbone_key, True
        self._memory: dict[bytes, np.ndarray] = {}
        probe = probe_features.astype("float32").ravel()
        (stored,) = self.load([b"probe"])
        tolerances = _PROBE_TOLERANCE, _PROBE_TOLERANCE * np.median(np.abs(probe))
        if (
            stored is None
            or len(stored) != len(probe)
            or not np.allclose(stored, probe, *tolerances)
        ):
            self.store([b"probe"], (stored := probe)[None])
        self._prefix += hash_arrays([stored])

    def load(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        """Return the float32 row of each key, or `None` if it is not stored."""
        digests = self._hash_keys(keys)
        rows = {key: self._memory.get(key) for key in digests}

        def read_rows(database: sqlite3.Connection) -> None:
            query = "SELECT checksum, value FROM entries WHERE key = ? AND typeof(value) = 'blob'"
            for key in rows:
                for checksum, value in database.execute(query, [key]):
                    # SQLite checks the structure of its pages, but not their contents.
                    if checksum == zlib.crc32(key + value):
                        rows[key] = np.frombuffer(value, "float32")

        self._run_transaction(read_rows)
        return [rows[key] for key in digests]

    def store(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        """Store one row of `features` for each key, and evict the oldest rows of a full cache."""
        rows = dict(zip(self._hash_keys(keys), features.astype("float32"), strict=True))

        def write_rows(database: sqlite3.Connection) -> None:
            entries = ((key, zlib.crc32(key + x.tobytes()), x.tobytes()) for key, x in rows.items())
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", entries)
            if database.execute(_USED_BYTES).fetchone()[0] > _MAX_BYTES:
                # The keys in this table of version 0.6.0 omit the architecture, so it is not read.
                database.execute("DROP TABLE IF EXISTS features")
            while database.execute(_USED_BYTES).fetchone()[0] > _MAX_BYTES:
                if not database.execute(_DELETE_OLDEST_QUARTER).rowcount:
                    break

        if not self._run_transaction(write_rows):
            self._memory |= rows

    def _hash_keys(self, keys: Sequence[bytes]) -> list[bytes]:
        return [hashlib.sha256(self._prefix + key).digest() for key in keys]

    def _run_transaction(self, transaction: Callable[[sqlite3.Connection], None]) -> bool:
        """Return whether `transaction` was committed. Recreate the file if it was deleted."""
        if not self._is_on_disk:
            return False
        try:
            # Features reveal much about an image, so only their owner may read them.
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            self._path.chmod(0o600)
            # With `mode=rw`, SQLite cannot create the file with its own, wider permissions.
            uri = f"{self._path.as_uri()}?mode=rw"
            database = sqlite3.connect(uri, timeout=_LOCK_TIMEOUT_SECONDS, uri=True)
            with contextlib.closing(database), database:
                database.execute(_SCHEMA)
                transaction(database)
            return True
        except (OSError, sqlite3.OperationalError) as error:
            self._is_on_disk = False
            message = (
                f"Features are kept for this run only, because {self._path} cannot be used: "
                f"{error}. Delete that file, or set {_DIRECTORY_VARIABLE} to a writable directory."
            )
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            message = f"Replacing the corrupt feature cache {self._path}: {error}"
            with contextlib.suppress(OSError):
                self._path.unlink()
        warnings.warn(message, stacklevel=2)
        return False
