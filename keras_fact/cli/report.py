"""One self-contained page about a finished run."""

import base64
import io
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_fact import plots
from keras_fact.adaptation import tables
from keras_fact.adaptation.candidate import get_baseline
from keras_fact.cli.mask_images import create_overlay
from keras_fact.cli.options import CLASSIFICATION, SEGMENTATION, Options
from keras_fact.cli.results import Result
from keras_fact.data.image_dataset import get_image_dataset
from keras_fact.data.image_files import create_image
from keras_fact.data.inputs import has_labels
from keras_fact.data.masks import iterate_examples
from keras_fact.models import get_whitening_layers
from keras_fact.scoring.masks import predict_masks
from keras_fact.scoring.metrics import find_copies

_CHANGED_IMAGE_COUNT, _THUMBNAIL_SIZE = 12, (128, 128)
_OVERLAY_COUNT = 5


def render_report(options: Options, result: Result, review_name: str) -> str:
    template = resources.files("keras_fact.cli").joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    is_classifier = result.inputs.task == CLASSIFICATION
    return environment.from_string(template).render(
        options=options,
        result=result,
        has_labels=has_labels(result.inputs.target),
        overlays=_create_overlays(result) if result.inputs.task == SEGMENTATION else [],
        methods=tables.format_cells(result.comparison.rows),
        classes=tables.format_cells(_create_class_rows(result)) if is_classifier else [],
        changes=list(_list_changes(result)),
        review=[(x.path, _encode_thumbnail(result, x.target_index)) for x in result.review_images],
        review_name=review_name,
        figures={name: _encode_figure(figure) for name, figure in _create_figures(result)},
    )


def _get_classes(result: Result) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the indices of the target's sample, and the old and the new model's classes for it."""
    if not result.review_images:
        return np.empty(0, int), {}
    candidates = result.comparison.candidates
    compared = {
        "before": get_baseline(candidates),
        "after": candidates[result.comparison.recommended],
    }
    indices, classes = result.comparison.task.list_review_classes(compared)
    return indices, dict(zip(compared, classes, strict=True))


def _create_class_rows(result: Result) -> tables.Rows:
    """Return each class's proportion of the labels and the predictions, and any accuracies."""
    inputs, task, (indices, predicted) = result.inputs, result.comparison.task, _get_classes(result)
    shares = {f"predicted_{name}_share": classes for name, classes in predicted.items()}
    if inputs.sources:
        shares = {
            "source_share": np.concatenate(
                [get_image_dataset(x).get_labels() for x in inputs.sources]
            )
        } | shares
    rows: list[dict[str, Any]] = [
        {"class": name} | {column: float(np.mean(x == index)) for column, x in shares.items()}
        for index, name in enumerate(inputs.class_names)
    ]
    if predicted and has_labels(inputs.target):
        labels = get_image_dataset(inputs.target).get_labels()[indices]
        is_scored = ~find_copies(task.target_sample, task.support.images if task.support else ())
        for index, row in enumerate(rows):
            for name, classes in predicted.items():
                is_correct = classes[is_scored & (labels == index)] == index
                row[f"{name}_accuracy"] = float(is_correct.mean()) if len(is_correct) else None
    return rows


def _list_changes(result: Result) -> Iterator[tuple[str, str, str, str]]:
    """Yield a path, a thumbnail, and the old and the new class, for some changed predictions."""
    indices, predicted = _get_classes(result)
    if predicted:
        (before, after), names = predicted.values(), result.inputs.class_names
        # Their predictions would bias the labels that the review images get.
        is_shown = (before != after) & ~np.isin(
            indices, [x.target_index for x in result.review_images]
        )
        for row in np.flatnonzero(is_shown)[:_CHANGED_IMAGE_COUNT]:
            path = get_image_dataset(result.inputs.target).image_paths[indices[row]]
            yield (
                path,
                _encode_thumbnail(result, indices[row]),
                names[before[row]],
                names[after[row]],
            )


def _create_overlays(result: Result) -> list[tuple[str, dict[str, str]]]:
    """Return some images' paths, each with overlays of the predicted and any true masks."""
    inputs = result.inputs
    dataset = inputs.sources[0] if inputs.target is None else inputs.target
    indices = range(0, len(dataset), len(dataset) // _OVERLAY_COUNT + 1)
    examples = list(iterate_examples([dataset[i] for i in indices], "target", has_labels(dataset)))
    columns = {"image": [0 * x.image[..., 0] for x in examples]}
    for name, model in ("before", result.source_model), ("after", result.model):
        if model:
            columns[name if result.source_model else "prediction"] = list(
                predict_masks(model, iter(examples))
            )
    if has_labels(dataset):
        columns["mask"] = [np.asarray(x.mask) for x in examples]
    return [
        (
            dataset.image_paths[index],
            {
                name: _encode_image(create_overlay(x.image, masks[row]))
                for name, masks in columns.items()
            },
        )
        for row, (index, x) in enumerate(zip(indices, examples, strict=True))
    ]


def _create_figures(result: Result) -> Iterator[tuple[str, Any]]:
    inputs, model = result.inputs, result.model
    source = inputs.sources or inputs.target
    target = source if inputs.target is None else inputs.target
    if result.histories:
        yield "curves", plots.curves(result.histories)
    if inputs.task == SEGMENTATION:
        return
    # Adaptation does not change a frozen backbone's features.
    if inputs.sources and inputs.target is not None and not result.comparison.task.backbone:
        yield "embedding", plots.embedding(model, source, target)
    if any(layer.group_size > 1 for layer in get_whitening_layers(model)):
        yield "correlation", plots.correlation(model, target)
    yield "mixes", plots.mixes(source, target)
    yield "reconstructions", plots.reconstructions(target)


def _encode_thumbnail(result: Result, index: int) -> str:
    image = create_image(get_image_dataset(result.inputs.target).images[index : index + 1][0])
    image.thumbnail(_THUMBNAIL_SIZE)
    return _encode_image(image)


def _encode_image(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def _encode_figure(figure: Any) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(file.getvalue()).decode()
