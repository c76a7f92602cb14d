"""A directory that is written without losing any file that the user has edited or added."""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import filelock

from keras_fact.backend.files import read_json, write_json
from keras_fact.backend.progress import LOGGER

_STATE_NAME = ".keras-fact"


class OutputDirectory:
    """Records the checksum of each file that it writes, and deletes only files that match theirs.

    Files are identified by their paths relative to `path`.
    """

    def __init__(self, path: Path, state_name: str = _STATE_NAME) -> None:
        if path.is_file():
            raise NotADirectoryError(f"{path} is a file. Give --output a directory.")
        self.path = path
        self._state = path / state_name
        self._staging, self._checksum_file = self._state / "staging", self._state / "checksums.json"

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Return the directory of `file`, with a lock and a checksum for that file alone."""
        return cls(file.parent, f".{file.name}{_STATE_NAME}")

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other writers. The operating system releases the lock if the process dies."""
        try:
            self._state.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._state / "lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise BlockingIOError(
                f"Another command is writing to the same --output in {self.path}. Wait until it "
                "exits, or choose another --output."
            ) from error
        except OSError as error:
            message = f"Cannot write in {self.path}: {error.strerror}. Choose another --output."
            raise OSError(message) from error
        with lock:
            yield

    @contextlib.contextmanager
    def replace_files(self, names: Iterable[str], overwrite: bool) -> Iterator[Path]:
        """Lock the directory, check the files `names`, and yield a directory as `stage_files`."""
        with self.acquire_lock():
            self.check_replaceable(names, overwrite)
            with self.stage_files() as staging:
                yield staging

    def find_files(self, patterns: Iterable[str]) -> list[str]:
        files = (file for pattern in patterns for file in sorted(self.path.glob(pattern)))
        return [file.relative_to(self.path).as_posix() for file in files]

    def is_replaceable(self, name: str) -> bool:
        """Return whether the file `name` is absent, or exactly as it was written."""
        file = self.path / name
        return not file.exists() or _hash_file(file) == read_json(self._checksum_file).get(name)

    def record_checksum(self, name: str) -> None:
        """Treat the file `name` as written in its present state."""
        checksums = read_json(self._checksum_file) | {name: _hash_file(self.path / name)}
        write_json(self._checksum_file, checksums)

    def check_replaceable(self, names: Iterable[str], overwrite: bool) -> None:
        """Raise if a file of `names` was edited or, without `overwrite`, if one exists."""
        checksums = read_json(self._checksum_file)
        for name in names:
            if not (file := self.path / name).exists():
                continue
            if name in checksums and checksums[name] != _hash_file(file):
                raise FileExistsError(
                    f"{file} was edited after keras-fact wrote it, so it is not replaced. Move it, "
                    "or choose another --output."
                )
            if not overwrite:
                raise FileExistsError(
                    f"{file} exists. Choose another --output, or pass --overwrite."
                )

    @contextlib.contextmanager
    def stage_files(self, obsolete: Iterable[str] = (), last: str = "") -> Iterator[Path]:
        """Yield an empty directory. On success, move its files to the same names under `path`.

        The caller must hold the lock.

        Args:
            obsolete: Glob patterns of files to remove, even if no new file has their name.
            last: The name of a file that exists only while all the others do.
        """
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
        try:
            yield self._staging
            self._publish_files(self.find_files(obsolete), last)
        finally:
            shutil.rmtree(self._staging)

    def _publish_files(self, obsolete: list[str], last: str) -> None:
        files = filter(Path.is_file, self._staging.rglob("*"))
        checksums = {x.relative_to(self._staging).as_posix(): _hash_file(x) for x in files}
        names = sorted({*checksums, *obsolete}, key=lambda name: name == last)
        # All are removed first, so that an interruption leaves no mixture of old and new files.
        self._remove_files(reversed(names))
        write_json(self._checksum_file, read_json(self._checksum_file) | checksums)
        for name in filter(checksums.__contains__, names):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._staging / name, self.path / name)
        for name in obsolete:
            with contextlib.suppress(OSError):  # The directory is not empty.
                os.removedirs((self.path / name).parent)

    def _remove_files(self, names: Iterable[str]) -> None:
        """Delete the files that match their checksums, and move the others to a new directory."""
        checksums = read_json(self._checksum_file)
        candidates = (self.path / f"backup-{index}" for index in itertools.count(1))
        backup = next(itertools.filterfalse(Path.exists, candidates))
        for name in names:
            if (file := self.path / name).is_file() and _hash_file(file) == checksums.get(name):
                file.unlink()
            elif file.exists():
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, backup / name)
        if backup.exists():
            LOGGER.warning(
                "Moved the previous files to %s, since they may have been edited", backup
            )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
