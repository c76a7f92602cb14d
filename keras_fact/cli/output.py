"""The output directory, which holds a complete result or a run to resume."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_fact.adaptation.checkpoints import StaleBackupError
from keras_fact.backend import IS_TENSORFLOW, distribution, read_json, write_json
from keras_fact.cli.inputs import Inputs
from keras_fact.cli.model_files import wrap_model
from keras_fact.cli.options import Options
from keras_fact.cli.results import Result
from keras_fact.cli.spreadsheets import write_csv
from keras_fact.conversion.fold import fold
from keras_fact.data import list_files
from keras_fact.serving.export import export_for_serving

# `metrics.json` is moved last, and so marks a result as complete.
_RESULT_NAMES = (
    "model.keras",
    "saved_model",
    "serving",
    "source_model",
    "report.html",
    "metrics.json",
)
# After a run with a target, its checkpoints are kept for a repeat with a support set.
_UNFINISHED, _FINISHED = ".unfinished", ".checkpoints"
# No checkpoint depends on these.
_UNRECORDED_FLAGS = ("overwrite", "output", "support_set", "site")


class OutputDirectory:
    """The directory for one command's results. Creating it checks that nothing would be lost."""

    def __init__(self, options: Options) -> None:
        self.path = Path(options.output or "").expanduser()
        self.review_path = self.path / "review.csv"
        self._options = options
        self._backup, self._finished = self.path / _UNFINISHED, self.path / _FINISHED
        self._staging = self._backup / "result"
        if not distribution.is_chief():
            return
        if self.path.is_file():
            raise NotADirectoryError(f"{self.path} is a file. Give --output a directory.")
        is_moving = (self._staging / _RESULT_NAMES[-1]).exists()
        existing = [name for name in _RESULT_NAMES if (self.path / name).exists()]
        is_review = options.support_set and has_result_of_same_flags(options)
        if existing and not (options.overwrite or is_moving or is_review):
            raise FileExistsError(
                f"{self.path} already holds {', '.join(existing)}. Choose another --output, or "
                "pass --overwrite."
            )
        # A user's own directory could have one of these names, which `--overwrite` must not delete.
        own = read_json(self.path / _RESULT_NAMES[-1]).get("files", ()) if existing else ()
        for name in {"source_model", "serving"}.intersection(existing).difference(own):
            if not is_moving:
                raise FileExistsError(
                    f"{self.path / name} is not from an earlier result, and would be replaced. "
                    "Choose another --output."
                )

    def get_started_methods(self) -> tuple[str, ...]:
        """Return the methods that an unfinished `train` of format version 1 ran by default."""
        recorded = read_json(self._backup / "run.json")
        return ("MEC", "FACT+MEC") if "inputs" in recorded and not self._options.overwrite else ()

    def run_resumably[T](self, train: Callable[[Path | None], T]) -> T:
        """Return `train(backup_directory)`, resuming from any checkpoints of the same run."""
        if distribution.get_worker_count() > 1:
            # Only the chief could read a checkpoint, and all workers must run the same steps.
            return train(None)
        if self._finished.exists() and not self._backup.exists():
            self._finished.rename(self._backup)
        recorded = read_json(self._backup / "run.json") if any(self._backup.rglob("*.h5")) else {}
        try:
            if not _matches(recorded, self._options):
                raise StaleBackupError("The flags differ.")
            if recorded:
                print(f"Resuming the run in {self.path}")
            write_json(self._backup / "run.json", recorded | _get_settings(self._options))
            return train(self._backup)
        except StaleBackupError as error:
            if not self._options.overwrite:
                raise FileExistsError(
                    f"{self.path} holds a finished or unfinished run with other flags, images or "
                    "weights. Repeat that command to resume it, or pass --overwrite to start again."
                ) from error
        shutil.rmtree(self._backup)
        return self.run_resumably(train)

    def write_result(self, result: Result, report: str) -> None:
        """Write all results to a staging directory, and then move them into the output."""
        shutil.rmtree(self._staging, ignore_errors=True)
        _write_model(result.model, result.inputs, self._staging)
        if result.source_model is result.model:
            shutil.copytree(self._staging, self._staging / "source_model")
        elif result.source_model:
            _write_model(result.source_model, result.inputs, self._staging / "source_model")
        if IS_TENSORFLOW:
            # A running TF Serving only loads a model that has a higher version.
            versions = [int(x.name) for x in self.path.glob("serving/*") if x.name.isdecimal()]
            version = str(max(versions, default=0) + 1)
            shutil.copytree(self._staging / "saved_model", self._staging / "serving" / version)
        (self._staging / "report.html").write_text(report, "utf-8", "replace")
        names = [name for name in _RESULT_NAMES if (self._staging / name).exists()] + [
            "metrics.json"
        ]
        if result.review_images and not self._has_entered_labels():
            rows = ((x.path, None, x.weight) for x in result.review_images)
            write_csv(self.review_path, ("path", "label", list_files.WEIGHT_HEADING), rows)
        write_json(self._staging / "metrics.json", result.to_metrics() | {"files": names})
        # An evaluation of the model that is replaced would be stale.
        (self.path / "evaluation.json").unlink(missing_ok=True)
        for name in _RESULT_NAMES:
            if (self.path / name).exists():
                (self.path / name).rename(self._staging / f"old_{name}")
            if name in names:
                (self._staging / name).rename(self.path / name)
        shutil.rmtree(self._staging if result.comparison else self._backup)
        if result.comparison:
            shutil.rmtree(self._finished, ignore_errors=True)
            self._backup.rename(self._finished)
        print(f"Wrote {', '.join(names)} in {self.path}")

    def _has_entered_labels(self) -> bool:
        """Return whether `review.csv` has labels, or edits that make it unreadable."""
        with contextlib.suppress(ValueError, OSError):
            return bool(
                list_files.read_list_file(self.review_path, None, skip_unlabeled=True).labels
            )
        return self.review_path.exists()


def has_result_of_same_flags(options: Options) -> bool:
    path = Path(options.output or "").expanduser()
    recorded = read_json(path / _UNFINISHED / "run.json") or read_json(
        path / _FINISHED / "run.json"
    )
    return (path / _RESULT_NAMES[-1]).exists() and bool(recorded) and _matches(recorded, options)


def get_evaluation_file(options: Options) -> Path:
    """Return the file that `evaluate` may write. A training run's `metrics.json` is never it."""
    file = Path(options.output or "", "metrics.json").expanduser()
    if "methods" in read_json(file):
        file = file.with_name("evaluation.json")
    if file.exists() and not options.overwrite:
        raise FileExistsError(f"{file} exists. Choose another --output, or pass --overwrite.")
    return file


def _get_settings(options: Options) -> dict[str, Any]:
    settings = dataclasses.asdict(options) | dict.fromkeys(_UNRECORDED_FLAGS)
    return json.loads(
        json.dumps(
            settings | {"scale": options.scale or 1.0, "batch_size": options.batch_size or 32}
        )
    )


def _matches(recorded: dict[str, Any], options: Options) -> bool:
    return all(recorded.get(name, value) == value for name, value in _get_settings(options).items())


def _write_model(model: keras.Model, inputs: Inputs, directory: Path) -> None:
    if None in model.inputs[0].shape[1:] and None not in inputs.shape:
        model = wrap_model(model, inputs.shape)
    directory.mkdir(parents=True)
    model.save(directory / "model.keras")
    if IS_TENSORFLOW:
        export_for_serving(
            fold(model),
            directory / "saved_model",
            inputs.class_names or None,
            from_logits=inputs.from_logits,
        )
