"""From the flags to a model and datasets that match each other."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_fact import data
from keras_fact.adaptation.tasks.stability import declare_task
from keras_fact.backend import progress
from keras_fact.cli import model_files, scale_check
from keras_fact.cli.model_files import ImageShape
from keras_fact.cli.options import Options
from keras_fact.cli.task_detection import get_task_name, infer_source_task
from keras_fact.conversion.copying import wrap_model
from keras_fact.data import classes, directories, inputs, list_files, mask_files
from keras_fact.data.image_dataset import ImageDataset
from keras_fact.data.image_files import ImageDecoder
from keras_fact.data.support_set import read_class_prior
from keras_fact.models import (
    NO_RESCALING,
    ModelMetadata,
    OutputSpec,
    PreprocessingSpec,
    backbones,
    get_metadata,
    is_untrained,
    set_metadata,
)
from keras_fact.reporting.labels import read_labels
from keras_fact_launcher import (
    CLASSIFICATION,
    DEFAULT_PRESET,
    FINE_TUNED_PRESET,
    REGRESSION,
    SEGMENTATION,
    SMALL_MODEL,
    check_paths_exist,
)

_PRESET_SIZE, _SMALL_SIZE, _CHECKED_FILE_COUNT = 224, 32, 128
_CHECKED_LARGE_FILE_COUNT = 4

LABEL_ADVICE: dict[str | None, str] = {
    CLASSIFICATION: "Give it a subdirectory per class.",
    SEGMENTATION: "Put the images in images/, and masks of the same names in masks/.",
    REGRESSION: "Give a list file, with each image's path and value.",
}

# The sources, the target or `None`, and the class names, which may be empty.
Domains = tuple[list[Any], Any, list[str]]
DomainReader = Callable[[Options, ImageShape, ModelMetadata], Domains]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a command works on. The model takes pixels of 0–255."""

    model: keras.Model
    from_logits: bool | None
    shape: ImageShape
    class_names: list[str]
    sources: list[Any]
    target: Any
    task: str
    support_set: Any = None
    class_prior: Any = None


def load_inputs(
    options: Options, needs_trained_model: bool, label_files: Sequence[Path] = ()
) -> Inputs:
    """Read the model and the images. The labels in `label_files` join those of `--support_set`."""
    check_paths_exist([*options.source, *filter(None, [options.target, options.support_set])])
    result = _load_model_and_domains(options, needs_trained_model, _read_domains)
    options = dataclasses.replace(options, task=result.task)
    if options.class_prior and result.task == REGRESSION:
        raise ValueError("A regression has no classes. Omit --class_prior.")
    if (prior := options.parse_class_prior()) is not None:
        proportions = read_class_prior(prior, len(result.class_names), result.class_names)
        result = dataclasses.replace(result, class_prior=proportions)
    spec, support_sets = get_metadata(result.model).preprocessing, []
    saved = [] if result.task == SEGMENTATION else [x for x in label_files if read_labels(x)]
    for path in dict.fromkeys(filter(None, [*map(str, saved), options.support_set])):
        (dataset,) = _read_paths(
            [path], options, result.shape, spec, result.class_names, skip_unlabeled=True
        )
        if inputs.has_labels(dataset):
            support_sets.append(dataset)
        elif path == options.support_set:
            raise ValueError(f"--support_set needs labels, but {path} has none. Fill them in.")
    return dataclasses.replace(result, support_set=support_sets or None)


def list_target_files(options: Options) -> list[str]:
    """Return the images of `--target`, without reading them or their labels."""
    path = Path(options.target or "").expanduser()
    if mask_files.has_mask_layout(path):
        path = mask_files.find_subdirectory(path, "images") or path
    if not path.is_file():
        return directories.list_images(path)
    if path.name.lower().endswith(directories.IMAGE_SUFFIXES):
        return [str(path)]
    root = Path(options.root).expanduser() if options.root else None
    return list_files.read_list_file(path, root, read_labels=False).files


def load_model_for_files(options: Options, files: Sequence[str]) -> tuple[Inputs, ImageDecoder]:
    """Read the model and a few of `files`, on which to check it. Return a decoder for them all."""
    decoders = []

    def read_sample(options: Options, shape: ImageShape, metadata: ModelMetadata) -> Domains:
        bit_depth = options.bit_depth or metadata.preprocessing.bit_depth
        spec = dataclasses.replace(
            metadata.preprocessing, image_size=shape[0] and shape[:2], bit_depth=bit_depth
        )
        decoders.append(ImageDecoder(files, spec, shape[2]))
        checked, sample = files[:: len(files) // _CHECKED_FILE_COUNT + 1], list[Any]()
        if options.task != SEGMENTATION:
            stored = ImageDataset(decoders[0].decode(checked)[0])
            return [], stored, list(options.class_names or metadata.class_names or ())
        for file in checked[:: len(checked) // _CHECKED_LARGE_FILE_COUNT + 1]:
            with contextlib.suppress(Exception):  # The prediction reports it.
                sample.append(decoders[0].decode_file(file))
        if not sample:
            raise ValueError(f"{files[0]} cannot be read. Save it again as JPEG or PNG.")
        return [], sample, list(options.class_names or metadata.class_names or ())

    return _load_model_and_domains(options, True, read_sample), decoders[0]


def _load_model_and_domains(
    options: Options, needs_trained_model: bool, read_domains: DomainReader
) -> Inputs:
    size = options.parse_image_size()
    if options.model and not model_files.is_new_model(options.model):
        return _load_with_saved_model(options, Path(options.model).expanduser(), size, read_domains)
    options = dataclasses.replace(options, task=(task := infer_source_task(options)))
    is_frozen = task == CLASSIFICATION and not options.requests_gradient_steps
    preset = DEFAULT_PRESET if is_frozen else FINE_TUNED_PRESET
    name = options.model or (SMALL_MODEL if task == SEGMENTATION else preset)
    if needs_trained_model:
        raise ValueError(f"`{options.command}` needs a trained .keras file as --model, not {name}.")
    length = None if task == SEGMENTATION else _SMALL_SIZE if name == SMALL_MODEL else _PRESET_SIZE
    shape = (*(size or (length, length)), 3)
    sources, target, class_names = read_domains(options, shape, ModelMetadata())
    model = model_files.create_model(name, shape, len(class_names), task)
    if name != SMALL_MODEL and is_frozen:
        backbones.freeze_transformer(model)
    return Inputs(
        model, None if task == REGRESSION else True, shape, class_names, sources, target, task
    )


def _load_with_saved_model(
    options: Options, file: Path, size: tuple[int, int] | None, read_domains: DomainReader
) -> Inputs:
    model, spec = model_files.load_classifier(file, options.from_logits)
    # A linear output without a loss does not say whether it is a logit or a value.
    is_undeclared = spec.from_logits and not model.loss and options.from_logits is None
    if spec.task == "binary" and is_undeclared and infer_source_task(options) == REGRESSION:
        model = declare_task(model, spec := OutputSpec("regression", None, spec.shape))
    if options.task not in (None, task := get_task_name(spec)):
        raise ValueError(f"{file} is a model for {task}. Omit --task, or use another model.")
    options = dataclasses.replace(options, task=task)
    shape = model_files.get_image_shape(model, size)
    metadata = get_metadata(model)
    if task == SEGMENTATION and not (options.class_names or metadata.class_names):
        metadata = dataclasses.replace(
            metadata, class_names=tuple(map(str, range(spec.class_count)))
        )
    classes.check_same_order(metadata.class_names, options.class_names or (), "--class_names")
    sources, target, class_names = read_domains(options, shape, metadata)
    if class_names and len(class_names) != spec.class_count:
        raise ValueError(
            f"The classes do not match: {file} has {spec.class_count}, but there are "
            f"{len(class_names)}: {classes.format_names(class_names)}. List the model's own in "
            "--class_names, or use another model."
        )
    paths = options.source or [options.target or ""]
    is_guessed = not (options.class_names or metadata.class_names or is_untrained(model))
    is_numbered_list = Path(paths[0]).expanduser().is_file() and all(
        map(str.isdecimal, class_names)
    )
    if is_guessed and not is_numbered_list and class_names != sorted(class_names, key=_pad_numbers):
        raise ValueError(
            f"{file} stores no class names, and {classes.format_names(class_names)} sort "
            "differently as text and as numbers. List them in output order in --class_names."
        )

    rescaling: Any = metadata.preprocessing.rescaling
    if options.scale is not None or options.offset is not None:
        rescaling = 1.0 if options.scale is None else options.scale, options.offset or 0.0
    elif rescaling == ():
        raise ValueError(f"{file} was not trained on pixels of 0–255. Pass --scale and --offset.")
    elif rescaling is None:
        # Target labels may only score a run.
        use_labels = bool(sources) or options.command == "evaluate"
        scale_check.check_pixel_scale(model, spec, sources[0] if sources else target, use_labels)
    if rescaling and rescaling != NO_RESCALING:
        model = wrap_model(model, shape, keras.layers.Rescaling(*rescaling))
    preprocessing = dataclasses.replace(metadata.preprocessing, rescaling=NO_RESCALING)
    set_metadata(
        model, metadata, class_names=tuple(class_names) or None, preprocessing=preprocessing
    )
    if task != REGRESSION:
        class_names = class_names or list(map(str, range(spec.class_count)))
    return Inputs(model, spec.from_logits, shape, class_names, sources, target, task)


def _read_domains(options: Options, shape: ImageShape, metadata: ModelMetadata) -> Domains:
    class_names = list(options.class_names or metadata.class_names or ())
    sources, target = [], None
    if options.source:
        sources = _read_paths(options.source, options, shape, metadata.preprocessing, class_names)
        class_names = sources[0].class_names
    for path, source in zip(options.source, sources, strict=True):
        if not inputs.has_labels(source):
            raise ValueError(f"The source {path} has no labels. {LABEL_ADVICE[options.task]}")
    if len(class_names) == 1:
        raise ValueError(f"A classifier needs two classes or more. Received: {class_names}")
    if options.target:
        (target,) = _read_paths(
            [options.target],
            options,
            shape,
            metadata.preprocessing,
            class_names,
            options.labelled,
            skip_unreadable=options.command != "evaluate",
        )
    return sources, target, class_names or list(getattr(target, "class_names", ()))


def _read_paths(
    paths: Sequence[str],
    options: Options,
    shape: ImageShape,
    spec: PreprocessingSpec,
    class_names: list[str],
    labeled: bool = True,
    *,
    skip_unreadable: bool = False,
    skip_unlabeled: bool = False,
) -> list[Any]:
    progress.start_stage(f"Reading {', '.join(paths)}", len(paths))
    settings: dict[str, Any] = {
        "channels": shape[2],
        "class_names": class_names or None,
        "skip_unreadable": skip_unreadable,
        "resize_mode": spec.resize_mode,
        "bit_depth": options.bit_depth or spec.bit_depth,
    }
    if options.task == SEGMENTATION:
        del settings["skip_unreadable"], settings["resize_mode"]
        return data.from_mask_folders(paths, shape[0] and shape[:2], labelled=labeled, **settings)
    is_regression = options.task == REGRESSION
    if all(Path(path).expanduser().is_file() for path in paths):
        settings["regression"] = is_regression
        return data.from_list_file(
            paths, shape[:2], root=options.root, skip_unlabeled=skip_unlabeled, **settings
        )
    return data.from_folders(paths, shape[:2], labelled=labeled and not is_regression, **settings)


def _pad_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)
