"""`keras-fact predict` for a segmentation: a PNG file for each image."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_fact.backend import progress
from keras_fact.backend.output_directory import OutputDirectory
from keras_fact.cli.inputs import Inputs
from keras_fact.cli.options import Options
from keras_fact.data.image_files import ImageDecoder
from keras_fact.reporting import mask_images

_MAX_REPORTED_ERRORS = 10


def write_masks(
    options: Options, inputs: Inputs, decoder: ImageDecoder, files: Sequence[str]
) -> None:
    directory = Path(options.output or "predicted_masks").expanduser()
    if len(inputs.class_names) > mask_images.MAX_CLASS_COUNT:
        raise ValueError("A PNG palette holds 255 classes. Use `evaluation.predict_masks`.")
    names = _create_mask_names(directory, files)
    is_resized, errors = None not in inputs.shape, list[str]()

    def decode_files() -> Iterator[tuple[str, np.ndarray]]:
        progress.start_stage("Predicting", len(files))
        for file in files:
            progress.advance_stage()
            try:
                image = decoder.decode_file(file)
            except Exception as error:  # Damaged files raise many exception types.
                errors.append(f"  {file}: {error}")
            else:
                yield file, image

    decoded, images, *others = itertools.tee(decode_files(), 2 + is_resized)
    sizes = (decoder.read_size(file) for file, _ in others[0]) if is_resized else None
    masks = mask_images.predict_file_masks(inputs.model, (image for _, image in images), sizes)
    with OutputDirectory(directory).replace_files(names.values(), options.overwrite) as staging:
        for mask, (file, _) in zip(masks, decoded, strict=True):
            (staging / names[file]).parent.mkdir(parents=True, exist_ok=True)
            mask_images.create_mask_image(mask).save(staging / names[file])
    print(f"Wrote {len(names) - len(errors):,} masks to {directory}")
    if errors:
        print(f"{len(errors):,} files could not be read:", *errors[:_MAX_REPORTED_ERRORS], sep="\n")


def _create_mask_names(directory: Path, files: Sequence[str]) -> dict[str, str]:
    """Return the path of each file's mask under `directory`. Raise if any two paths collide."""
    if directory.is_file() or directory.suffix.lower() == ".csv":
        raise NotADirectoryError(f"Masks need a directory as --output. Received: {directory}")
    root = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files])
    paths = {file: (directory / os.path.relpath(file, root)).with_suffix(".png") for file in files}
    images, owners = set(map(os.path.realpath, files)), dict[str, str]()
    for file, path in paths.items():
        if os.path.realpath(path) in images:
            raise FileExistsError(
                f"A mask would replace the image {path}. Choose another --output."
            )
        if (other := owners.setdefault(str(path).casefold(), file)) != file:
            raise ValueError(f"{other} and {file} would both have the mask {path}. Rename one.")
    return {file: path.relative_to(directory).as_posix() for file, path in paths.items()}
