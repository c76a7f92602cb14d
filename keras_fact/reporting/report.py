"""One self-contained page about a finished run."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import confusion_matrix

from keras_fact.adaptation import tables
from keras_fact.adaptation.candidate import get_baseline
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.adaptation.tasks.task import Task
from keras_fact.data.image_files import ImageDecoder, create_image
from keras_fact.data.inputs import has_labels
from keras_fact.data.masks import iterate_examples
from keras_fact.models import get_metadata
from keras_fact.reporting import figures, labels
from keras_fact.reporting.encoding import encode_image, render_template, to_display_pixels
from keras_fact.reporting.mask_images import create_overlay
from keras_fact.reporting.review_form import render_review_form
from keras_fact.scoring.masks import predict_masks

_CHANGED_IMAGE_COUNT, _THUMBNAIL_SIZE, _OVERLAY_COUNT, _EXAMPLE_COUNT = 12, 128, 5, 3
_MAX_CONFUSION_SIZE = 30


def render_report(
    comparison: Comparison,
    metrics: Mapping[str, Any],
    flags: Mapping[str, Any],
    review_paths: Sequence[str],
) -> str:
    """Return the page. `flags` are those of any command that made `comparison`."""
    task, sections = comparison.task, dict[str, Any]()
    if task.spec.is_per_pixel:
        sections["overlays"] = _create_overlays(comparison)
    elif task.spec.has_image_classes or task.spec.output_count == 1:
        sections["form"] = _render_form(task, review_paths)
    if isinstance(task, Classification) and task.target is not None:
        sections["classes"] = tables.format_cells(_create_class_rows(comparison, task))
        sections["changes"] = list(_list_changes(comparison, task, review_paths))
        sections["confusions"] = task.support and _count_confusions(comparison, task)
    return render_template(
        "report.html",
        comparison=comparison,
        metrics=metrics,
        flags=flags,
        review_paths=review_paths,
        figures=dict(figures.draw_figures(comparison, metrics)),
        sections=sections,
    )


def list_class_names(task: Task) -> list[str]:
    if task.spec.task == "regression":
        return []
    return list(task.data.class_names or map(str, range(task.spec.class_count)))


def _render_form(task: Task, paths: Sequence[str]) -> str:
    """Show the files themselves, which can have more detail than the model's inputs."""
    if not paths:
        return ""
    spec = dataclasses.replace(get_metadata(task.model).preprocessing, image_size=None)
    decoder, names, examples = ImageDecoder(paths, spec, 3), list_class_names(task), {}
    if names and task.source is not None:
        images, indices = task.source_sample[:2]
        examples = {
            name: list(map(_to_image, images[indices == index][:_EXAMPLE_COUNT]))
            for index, name in enumerate(names)
        }
    return render_review_form(
        {x: _to_image(decoder.decode_file(x)) for x in paths}, names, examples
    )


def _create_class_rows(comparison: Comparison, task: Classification) -> tables.Rows:
    """Return each class's share of the predictions, and its accuracy on any support set."""
    compared = {
        "before": get_baseline(comparison.candidates),
        "after": comparison.candidates[comparison.recommended],
    }
    rows: list[dict[str, Any]] = [{"class": name} for name in list_class_names(task)]
    for index, row in enumerate(rows):
        if task.support:
            row["labels"] = int((is_own := task.support.labels == index).sum())
            for name, candidate in compared.items():
                scores = task.score_examples(candidate)[is_own]
                row[f"{name}_accuracy"] = float(scores.mean()) if len(scores) else None
        if task.source_prior is not None:
            row["source_share"] = float(task.source_prior[index])
        for name, candidate in compared.items():
            row[f"{name}_share"] = float(task.predict(candidate).class_prior[index])
    return rows


def _count_confusions(comparison: Comparison, task: Classification) -> list[list[Any]]:
    """Return headings, and a row for each of the most often confused true classes."""
    candidate, names = comparison.candidates[comparison.recommended], list_class_names(task)
    predicted = task.get_support_predictions(candidate).argmax(axis=1)
    counts = confusion_matrix(task.support.labels, predicted, labels=range(len(names)))
    uses = counts.sum(axis=0) + counts.sum(axis=1) - np.diag(counts)
    shown = [i for i in sorted(np.argsort(np.diag(counts) - uses)[:_MAX_CONFUSION_SIZE]) if uses[i]]
    rows = ([names[i], *(count or "" for count in counts[i, shown])] for i in shown)
    return [["", *(names[i] for i in shown)], *rows]


def _list_changes(
    comparison: Comparison, task: Classification, review_paths: Sequence[str]
) -> Iterator[tuple[str, str, str, str]]:
    """Yield a title, a thumbnail, and the old and the new class, for some changed predictions."""
    candidates, names = comparison.candidates, list_class_names(task)
    before = task.predict(get_baseline(candidates)).classes
    after = task.predict(candidates[comparison.recommended]).classes
    paths = labels.list_paths(task.target)
    titles = [paths[index] if paths else f"Image {index}" for index in task.target_indices]
    # Their predictions would bias the labels that the review images get.
    is_shown = (before != after) & ~np.isin(titles, review_paths)
    for row in np.flatnonzero(is_shown)[:_CHANGED_IMAGE_COUNT]:
        thumbnail = encode_image(_to_image(task.target_sample[row]), _THUMBNAIL_SIZE)
        yield titles[row], thumbnail, names[before[row]], names[after[row]]


def _create_overlays(comparison: Comparison) -> list[dict[str, str]]:
    """Return the first images, each with overlays of the predicted and any true masks."""
    data, models = comparison.task.data, comparison.models
    dataset, model = data.source if data.target is None else data.target, comparison.recommended
    is_labeled = data.target is None or has_labels(dataset)
    examples = list(itertools.islice(iterate_examples(dataset, "data", is_labeled), _OVERLAY_COUNT))
    shown = (
        {"prediction": model}
        if len(models) == 1
        else {"before": next(iter(models)), "after": model}
    )
    columns = {"image": [np.zeros(x.image.shape[:2]) for x in examples]}
    columns |= {k: list(predict_masks(models[name], iter(examples))) for k, name in shown.items()}
    if is_labeled:
        columns["mask"] = [np.asarray(x.mask).reshape(x.image.shape[:2]) for x in examples]
    return [
        {
            name: encode_image(create_overlay(to_display_pixels(example.image), masks[row]))
            for name, masks in columns.items()
        }
        for row, example in enumerate(examples)
    ]


def _to_image(pixels: np.ndarray) -> Image.Image:
    return create_image(to_display_pixels(pixels))
