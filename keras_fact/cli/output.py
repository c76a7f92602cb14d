"""The files of a training result, and of scores."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_fact.backend import IS_TENSORFLOW, write_json
from keras_fact.backend.output_directory import OutputDirectory
from keras_fact.cli.inputs import Inputs
from keras_fact.cli.model_files import wrap_model
from keras_fact.cli.options import Options
from keras_fact.cli.report import render_report
from keras_fact.cli.result_directory import REVIEW_FILE
from keras_fact.cli.results import Result
from keras_fact.cli.spreadsheets import write_csv
from keras_fact.conversion.fold import fold
from keras_fact.data import list_files
from keras_fact.serving.export import export_for_serving


def write_result(options: Options, result: Result, directory: Path, review_name: str) -> None:
    """Write the models, the report and the images to label into the empty `directory`."""
    _write_model(result.model, result.inputs, directory)
    if result.source_model is result.model:
        shutil.copytree(directory, directory / "source_model")
    elif result.source_model:
        _write_model(result.source_model, result.inputs, directory / "source_model")
    report = render_report(options, result, review_name)
    (directory / "report.html").write_text(report, "utf-8", "replace")
    # After a review, a second file would list the same images.
    if result.review_images and (review_name == REVIEW_FILE or not options.support_set):
        rows = ((x.path, None, x.weight) for x in result.review_images)
        write_csv(directory / review_name, ("path", "label", list_files.WEIGHT_HEADING), rows)


@contextlib.contextmanager
def write_scores(options: Options, name: str) -> Iterator[dict[str, Any]]:
    """Yield a dict to fill, and then write it to the JSON file `name` in any `--output`."""
    scores: dict[str, Any] = {}
    if not options.output:
        yield scores
        return
    directory = OutputDirectory(Path(options.output).expanduser())
    with directory.replace_files([name], options.overwrite) as staging:
        yield scores
        write_json(staging / name, scores)
    print(f"Wrote {directory.path / name}")


def _write_model(model: keras.Model, inputs: Inputs, directory: Path) -> None:
    if None in model.inputs[0].shape[1:] and None not in inputs.shape:
        model = wrap_model(model, inputs.shape)
    directory.mkdir(exist_ok=True)
    model.save(directory / "model.keras")
    if IS_TENSORFLOW:
        export_for_serving(
            fold(model),
            directory / "saved_model",
            inputs.class_names or None,
            from_logits=inputs.from_logits,
        )
