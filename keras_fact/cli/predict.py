"""`keras-fact predict`: a row for each image, in constant memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_fact.backend import progress
from keras_fact.backend.output_directory import OutputDirectory
from keras_fact.cli.inputs import Inputs, list_target_files, load_model_for_files
from keras_fact.cli.options import Options
from keras_fact.cli.predict_masks import write_masks
from keras_fact.data.image_files import ImageDecoder
from keras_fact.models import OutputSpec
from keras_fact.reporting import predictions
from keras_fact.reporting.spreadsheets import write_csv
from keras_fact_launcher import SEGMENTATION


def run_predict(options: Options) -> None:
    options.require_flags("model", "target")
    files = list_target_files(options)
    inputs, decoder = load_model_for_files(options, files)
    if inputs.task == SEGMENTATION:
        write_masks(options, inputs, decoder, files)
        return
    path = Path(options.output or "predictions.csv").expanduser()
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a directory. Give --output a file, as in predictions.csv."
        )
    failed: list[str] = []
    columns = predictions.list_columns(OutputSpec.from_model(inputs.model, inputs.from_logits))
    rows = _generate_rows(inputs, decoder, files, len(columns), failed)
    with OutputDirectory.from_file(path).replace_files([path.name], options.overwrite) as staging:
        write_csv(staging / path.name, ("path", *columns, "error"), rows)
    print(f"Wrote {len(files):,} rows to {path}")
    if failed:
        print(
            f"{len(failed):,} files could not be read, such as {failed[0]}. See the error column."
        )


def _generate_rows(
    inputs: Inputs,
    decoder: ImageDecoder,
    files: Sequence[str],
    column_count: int,
    failed: list[str],
) -> Iterator[Sequence[object]]:
    """Yield each file's row, and append those that cannot be read to `failed`."""
    spec = OutputSpec.from_model(inputs.model, inputs.from_logits)
    progress.start_stage("Predicting", len(files))
    for start in range(0, len(files), decoder.chunk_size):
        chunk = files[start : start + decoder.chunk_size]
        images, errors = decoder.decode(chunk)
        rows = predictions.predict_rows(inputs.model, spec, inputs.class_names, images)
        progress.advance_stage(len(chunk))
        for file, error, cells in zip(chunk, errors, rows, strict=True):
            if error:
                failed.append(file)
            yield file, *([None] * column_count if error else cells), error
