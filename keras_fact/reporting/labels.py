"""The labels that accumulate in a result directory, from one round of review to the next."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_fact.adaptation.tasks.task import Task
from keras_fact.data import inputs
from keras_fact.data.image_dataset import find_image_dataset
from keras_fact.data.list_files import read_list_file
from keras_fact.reporting.result_directory import LABELS_FILE, REVIEW_FILE, ResultDirectory
from keras_fact.reporting.spreadsheets import write_csv


def list_paths(data: Any, labeled: bool = False) -> list[str]:
    """Return the absolute path of each image of `data`, or none unless all come from files."""
    domains = inputs.list_domains(data, "target", labeled).values()
    lists = [getattr(find_image_dataset(x) or x, "image_paths", []) for x in domains]
    # An absolute path does not depend on a root directory, and cannot look like a formula.
    return [os.path.abspath(path) for paths in lists for path in paths] if all(lists) else []


def collect_labels(task: Task, directory: ResultDirectory) -> dict[str, str]:
    """Return each image's label by its path, from `directory` and then from the support set.

    An image that the user skipped in a batch has an empty one. Earlier rounds only count for
    images that are still in the target.
    """
    labels, target_paths = dict[str, str](), set(list_paths(task.target))
    if task.spec.is_per_pixel:
        return labels

    def read_target_labels(name: str) -> dict[str, str]:
        return {k: v for k, v in read_labels(directory.path / name).items() if k in target_paths}

    saved = read_target_labels(LABELS_FILE)
    batch = read_target_labels(REVIEW_FILE) if task.support else {}
    labels |= saved | {path: label for path, label in batch.items() if label}
    support_set = task.data.support_set
    domains = inputs.list_domains(support_set, "support set", True) if task.support else {}
    for dataset in filter(None, map(find_image_dataset, domains.values())):
        cells = (
            dataset.class_names[x] if dataset.class_names else _format_value(x)
            for x in dataset.get_labels().ravel()
        )
        labels |= zip(list_paths(dataset, True), cells, strict=False)
    is_reviewed = any(map(labels.get, batch))
    return labels | {path: "" for path in batch if is_reviewed and path not in labels}


def write_labels(labels: dict[str, str], directory: ResultDirectory) -> None:
    """Write `labels`, after archiving a file that has other images or the user's edits."""
    is_subset = read_labels(directory.path / LABELS_FILE).keys() <= labels.keys()
    directory.archive_file(LABELS_FILE, only_if_edited=is_subset)
    if labels or not is_subset:
        write_csv(directory.path / LABELS_FILE, ("path", "label"), labels.items())
        directory.record_checksum(LABELS_FILE)


def _format_value(value: np.floating) -> str:
    # Four decimals cannot be mistaken for thousands.
    return np.format_float_positional(value, min_digits=4)


def read_labels(file: Path) -> dict[str, str]:
    """Return the label of each listed image by its path. It is empty in a blank row."""
    if not file.exists() or len(file.read_bytes().splitlines()) < 2:
        return {}
    listed = read_list_file(file, None, read_labels=False).files
    labeled = read_list_file(file, None, skip_unlabeled=True)
    labels = dict.fromkeys(listed, "") | dict(zip(labeled.files, labeled.labels, strict=False))
    return {os.path.abspath(path): label for path, label in labels.items()}
