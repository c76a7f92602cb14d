"""The directory of a training run: a complete result, or the checkpoints from which it resumes."""

import contextlib
import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_fact.adaptation.checkpoints import Fingerprint, StaleBackupError, validate_fingerprint
from keras_fact.backend import read_json, write_atomically, write_json
from keras_fact.backend.output_directory import OutputDirectory
from keras_fact.backend.progress import LOGGER

METRICS_FILE, REVIEW_FILE, LABELS_FILE = "metrics.json", "review.csv", "labels.csv"
_MODEL_PATTERNS = (
    "model.keras",
    "saved_model/saved_model.pb",
    "saved_model/fingerprint.pb",
    "saved_model/variables/variables.*",
    "saved_model/assets.extra/demo_scores.json",
)
# The files that describe one model, and are stale once it is replaced.
_RESULT_PATTERNS = (
    METRICS_FILE,
    "report.html",
    "evaluation.json",
    *_MODEL_PATTERNS,
    *(f"source_model/{pattern}" for pattern in _MODEL_PATTERNS),
)
_RUN_FILE = "run.json"


class ResultDirectory(OutputDirectory):
    """Call `check_run`, `run_resumably` and `stage_result` in this order, under one lock."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        super().__init__(path)
        self._overwrite = overwrite
        self._unfinished, self._checkpoints = path / ".unfinished", path / ".checkpoints"

    def check_no_result(self) -> None:
        """Raise if a new run would replace a file without `overwrite`, or an edited file."""
        is_interrupted = self._unfinished.exists() and not (self.path / METRICS_FILE).exists()
        self.check_replaceable(self.find_files(_RESULT_PATTERNS), self._overwrite or is_interrupted)

    def check_run(self, fingerprint: Fingerprint, is_review: bool, may_reuse: bool) -> bool:
        """Raise if the run may not write here. Return whether the existing result is reused.

        Args:
            fingerprint: The run's flags and inputs, except for the support set.
            is_review: Whether the run has a support set, and so updates a result of `fingerprint`.
            may_reuse: Whether a result of `fingerprint` makes any other run unnecessary.
        """
        metrics = read_json(self.path / METRICS_FILE)
        # Up to version 0.6.0, only the flags were recorded, beside the checkpoints.
        flags = read_json(self._checkpoints / _RUN_FILE) or self.read_unfinished_run()
        recorded = metrics.get("fingerprint", flags)
        if self._overwrite or not (metrics and recorded and (is_review or may_reuse)):
            self.check_no_result()
            return False
        validate_fingerprint(recorded, fingerprint, self.path)
        if not is_review and "fingerprint" in metrics:
            return True
        if not is_review and "support set" in metrics.get("reason", ""):
            raise FileExistsError(
                f"{self.path} holds a result that used a support set, and does not record its "
                "inputs. Pass its --support_set again."
            )
        self.check_replaceable(self.find_files(_RESULT_PATTERNS), overwrite=True)
        return False

    def read_unfinished_run(self) -> Fingerprint:
        return read_json(self._unfinished / _RUN_FILE)

    def run_resumably[T](self, train: Callable[[Path], T], fingerprint: Fingerprint) -> T:
        """Return `train(backup_directory)`, resuming from any checkpoints of `fingerprint`."""
        if self._checkpoints.exists() and not self._unfinished.exists():
            self._checkpoints.rename(self._unfinished)
        recorded = self.read_unfinished_run() if any(self._unfinished.rglob("*.h5")) else {}
        try:
            validate_fingerprint(recorded, fingerprint, self.path)
            if recorded:
                LOGGER.info("Resuming the run in %s", self.path)
            write_json(self._unfinished / _RUN_FILE, recorded or fingerprint)
            return train(self._unfinished)
        except StaleBackupError:
            if not self._overwrite:
                raise
        shutil.rmtree(self._unfinished)
        return self.run_resumably(train, fingerprint)

    def list_label_files(self) -> list[Path]:
        """Return the labels of earlier rounds, and a `review.csv` that the user has edited."""
        names = [LABELS_FILE, *([] if self.is_replaceable(REVIEW_FILE) else [REVIEW_FILE])]
        return [self.path / name for name in names if (self.path / name).exists()]

    def archive_file(self, name: str, only_if_edited: bool = True) -> None:
        """Copy the file `name` to the next number in `reviews/`, and allow its replacement."""
        if (self.path / name).exists() and not (only_if_edited and self.is_replaceable(name)):
            paths = (self.path / "reviews" / f"{index}.csv" for index in itertools.count(1))
            with write_atomically(next(itertools.filterfalse(Path.exists, paths))) as copy:
                shutil.copyfile(self.path / name, copy)
            self.record_checksum(name)

    @contextlib.contextmanager
    def stage_result(
        self, metrics: dict[str, Any], fingerprint: Fingerprint, keep_checkpoints: bool
    ) -> Iterator[Path]:
        """Yield a directory for the result's files, and then publish them with `metrics`.

        A `saved_model/` among them is also added to `serving/`, as its highest version.
        """
        with self.stage_files(_RESULT_PATTERNS, last=METRICS_FILE) as staging:
            yield staging
            names = [*sorted(file.name for file in staging.iterdir()), METRICS_FILE]
            if "saved_model" in names:
                names.append(self._add_serving_version(staging / "saved_model"))
            write_json(
                staging / METRICS_FILE, metrics | {"files": names, "fingerprint": fingerprint}
            )
        shutil.rmtree(self._checkpoints, ignore_errors=True)
        if keep_checkpoints and self._unfinished.exists():
            self._unfinished.rename(self._checkpoints)
        shutil.rmtree(self._unfinished, ignore_errors=True)

    def _add_serving_version(self, saved_model: Path) -> str:
        # A server watches the inode of `serving/`, and loads the highest number that appears in it.
        versions = [int(x.name) for x in self.path.glob("serving/*") if x.name.isdecimal()]
        name = f"serving/{max(versions, default=0) + 1}"
        with write_atomically(self.path / name) as temporary_path:
            shutil.copytree(saved_model, temporary_path)
        return name
