"""The files of a result."""

import shutil
from pathlib import Path
from typing import Any

import keras

from keras_fact.adaptation.checkpoints import Fingerprint
from keras_fact.adaptation.comparison import Comparison
from keras_fact.backend import IS_TENSORFLOW, progress, read_json
from keras_fact.conversion.copying import wrap_model
from keras_fact.conversion.fold import fold
from keras_fact.data.list_files import WEIGHT_HEADING
from keras_fact.models import get_metadata
from keras_fact.reporting import labels, report
from keras_fact.reporting.result_directory import METRICS_FILE, REVIEW_FILE, ResultDirectory
from keras_fact.reporting.spreadsheets import write_csv
from keras_fact.serving.export import export_for_serving


def publish_result(
    comparison: Comparison,
    directory: ResultDirectory,
    fingerprint: Fingerprint,
    review_count: int | None,
) -> dict[str, Any]:
    """Replace the result in the locked `directory`, and return its metrics."""
    progress.start_stage("Writing the result")
    task, models = comparison.task, comparison.models
    known, review_paths = dict[str, str](), list[str]()
    if task.target is not None:
        known = labels.collect_labels(task, directory)
        if paths := labels.list_paths(task.target):
            excluded = [index for index, path in enumerate(paths) if path in known]
            indices = comparison.select_review_indices(review_count, len(known), excluded)
            review_paths = [paths[index] for index in indices]
    previous = read_json(directory.path / METRICS_FILE)
    rounds = previous.get("rounds", []) if previous.get("fingerprint") == fingerprint else []
    metrics = _create_metrics(comparison, rounds) | {"review_count": len(review_paths)}
    model, baseline = models[comparison.recommended], next(iter(models.values()))
    with directory.stage_result(metrics, fingerprint, task.target is not None) as staging:
        _write_model(model, comparison, staging)
        if task.target is not None and baseline is model:
            shutil.copytree(staging, staging / "source_model")
        elif task.target is not None:
            _write_model(baseline, comparison, staging / "source_model")
        page = report.render_report(comparison, metrics, fingerprint, review_paths)
        (staging / "report.html").write_text(page, "utf-8", "replace")
        labels.write_labels(known, directory)
        # The user's edits stay in place until a run has used labels.
        if task.support or directory.is_replaceable(REVIEW_FILE):
            directory.archive_file(REVIEW_FILE)
            (directory.path / REVIEW_FILE).unlink(missing_ok=True)
            _write_review(staging / REVIEW_FILE, review_paths, task.spec.is_per_pixel)
    return metrics


def _write_review(file: Path, paths: list[str], is_per_pixel: bool) -> None:
    headings = ("path",) if is_per_pixel else ("path", "label", WEIGHT_HEADING)
    if paths:
        write_csv(file, headings, ((path, None, 1)[: len(headings)] for path in paths))


def _create_metrics(comparison: Comparison, rounds: list[dict[str, Any]]) -> dict[str, Any]:
    task, models = comparison.task, comparison.models
    model, label_count = models[comparison.recommended], task.count_labels() if task.support else 0
    rounds = [x for x in rounds if x["label_count"] < label_count]
    if comparison.estimate and label_count:
        rounds.append({"label_count": label_count, **comparison.estimate._asdict()})
    exports = {"target": model, "source": next(iter(models.values()))}
    has_both = task.spec.has_image_classes and all(x is not None for x in task.data[:2])
    return {
        "verdict": comparison.verdict,
        "kept": comparison.recommended,
        "is_decided": comparison.is_decided,
        "reason": comparison.reason,
        "estimates": {name: x._asdict() for name, x in comparison.estimates.items()},
        "rounds": rounds,
        "source_accuracies": {
            name: task.score_model(x, task.source_sample[:2])["accuracy"]
            for name, x in exports.items()
            if has_both
        },
        "task": type(task).__name__.lower(),
        "class_names": report.list_class_names(task),
        "image_size": _get_image_shape(model)[:2],
        "methods": comparison.rows,
        "histories": {name: history for name, history in comparison.histories.items() if history},
    }


def _get_image_shape(model: keras.Model) -> tuple[Any, ...]:
    *size, channels = model.inputs[0].shape[1:]
    stored = get_metadata(model).preprocessing.image_size
    return *(stored if stored and None in size else size), channels


def _write_model(model: keras.Model, comparison: Comparison, directory: Path) -> None:
    if (shape := _get_image_shape(model)) != model.inputs[0].shape[1:]:
        model = wrap_model(model, shape)
    directory.mkdir(exist_ok=True)
    model.save(directory / "model.keras")
    if IS_TENSORFLOW:
        task = comparison.task
        names, from_logits = report.list_class_names(task) or None, task.spec.from_logits
        export_for_serving(fold(model), directory / "saved_model", names, from_logits=from_logits)
