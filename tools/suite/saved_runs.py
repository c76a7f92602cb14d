"""The predictions of each run, on disk. Choices are scored from these alone."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_fact.backend import write_atomically
from keras_fact.selection import Assumption, Predictions
from tools.suite.scenarios import Scenario


class SavedRun(NamedTuple):
    """One run of a scenario.

    Attributes:
        labels: The test labels. They begin with those of the sample in `candidates`.
        classes: Each model's predicted class for each label, by name.
        candidates: What the choice sees of each model.
    """

    labels: np.ndarray
    classes: dict[str, np.ndarray]
    candidates: list[Predictions]

    def compute_accuracies(self) -> np.ndarray:
        """Return each model's accuracy, in percent."""
        return 100 * np.mean(np.stack(list(self.classes.values())) == self.labels, axis=1)


def get_path(directory: Path, run: str, scenario: Scenario) -> Path:
    return directory / run / f"{'-'.join(map(str, scenario))}.npz"


def save_run(path: Path, run: SavedRun) -> None:
    arrays: dict = {"labels": run.labels}
    for name, predictions in zip(run.classes, run.candidates, strict=False):
        arrays |= {f"{name}/{field}": value for field, value in predictions._asdict().items()}
    arrays |= {f"{name}/classes": classes for name, classes in run.classes.items()}
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)


def load_run(path: Path) -> SavedRun:
    with np.load(path) as arrays:
        names = [key.removesuffix("/classes") for key in arrays if key.endswith("/classes")]
        candidates = [
            Predictions(
                Assumption(str(arrays[f"{name}/assumption"])),
                *(arrays[f"{name}/{field}"] for field in Predictions._fields[1:]),
            )
            for name in names
            if f"{name}/neighbors" in arrays
        ]
        classes = {name: arrays[f"{name}/classes"] for name in names}
        return SavedRun(arrays["labels"], classes, candidates)


def load_runs(directory: Path, run_names: Iterable[str], scenario: Scenario) -> dict[str, SavedRun]:
    """Return those of `run_names` that have finished."""
    paths = {name: get_path(directory, name, scenario) for name in run_names}
    return {name: load_run(path) for name, path in paths.items() if path.exists()}
