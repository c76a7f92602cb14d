"""The model that `--model` names."""

import contextlib
import filecmp
import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_fact.adaptation.tasks.stability import declare_task
from keras_fact.backend import read_json
from keras_fact.experiments.networks import digits_network, regression_network, unet
from keras_fact.models import (
    OutputSpec,
    backbones,
    get_metadata,
    graph,
    inspection,
    set_metadata,
)
from keras_fact_launcher import (
    CLASSIFICATION,
    DEFAULT_PRESET,
    REGRESSION,
    SEGMENTATION,
    SMALL_MODEL,
)

# The height and the width are `None` for a segmentation at each image's own size.
ImageShape = tuple[Any, Any, int]


def is_new_model(name: str) -> bool:
    """Return whether `name` is a model that gets a new head, and not a trained `.keras` file."""
    return name == SMALL_MODEL or "://" in name or Path(name, "config.json").expanduser().exists()


def create_model(name: str, shape: ImageShape, class_count: int, task: str) -> keras.Model:
    """Return a small network or a KerasHub preset, for pixels of 0–255."""
    if task == SEGMENTATION:
        if name != SMALL_MODEL:
            raise ValueError(f"{name} cannot segment. Omit --model, or give it a .keras file.")
        return unet(shape[2], class_count)
    if task == REGRESSION:
        is_small = name == SMALL_MODEL
        model = (
            regression_network(shape) if is_small else create_model(name, shape, 1, CLASSIFICATION)
        )
        return declare_task(model, OutputSpec("regression", None, (1,)))
    if name == SMALL_MODEL:
        if min(shape[:2]) < 4:
            raise ValueError("The small network needs an --image_size of 4 or more.")
        return digits_network(shape, class_count)
    try:
        return backbones.load_preset(name, shape[:2], class_count)
    except ImportError as error:
        raise ValueError(
            f"{name} needs the `vision` extra: run `tools/install vision` in the clone. Or give "
            f"--model a .keras file, or `{SMALL_MODEL}`."
        ) from error
    except Exception as error:  # Each hub has its own exception types.
        raise ValueError(f"Cannot load the preset {name}: {error}") from error


def load_classifier(file: Path, from_logits: bool | None) -> tuple[keras.Model, OutputSpec]:
    """Return the classifier in a `.keras` file, with any class names that its result records."""
    # Older formats can hold code, which loading would run.
    if not (file.is_file() and file.suffix == ".keras"):
        raise FileNotFoundError(
            f"{file} is not a .keras file. Give --model such a file, `{SMALL_MODEL}`, or a preset "
            f"such as {DEFAULT_PRESET}."
        )
    try:
        # Without its compilation, a model loads even if its loss or metrics are custom code.
        model = keras.saving.load_model(file, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many types, with whole configs in their messages.
        raise ValueError(
            f"Cannot load {file}: {str(error)[:300]}\nCustom layers need the Python API."
        ) from error
    with zipfile.ZipFile(file) as archive, contextlib.suppress(TypeError, ValueError):
        compile_config = json.loads(archive.read("config.json")).get("compile_config") or {}
        model.loss = keras.losses.get(compile_config.get("loss"))
    classifier = inspection.unwrap_trainer(model)
    if not graph.is_graph(classifier):
        raise ValueError(f"{file} is a subclassed model. Rebuild it as Sequential or Functional.")
    spec = OutputSpec.from_model(model, from_logits)
    if spec.task != "regression" or spec.is_per_pixel:
        spec.check_classification("The command line", per_pixel=True, multi_label=False)
    metadata = get_metadata(classifier)
    class_names = metadata.class_names or _read_result_class_names(file)
    set_metadata(
        classifier, metadata, class_names=class_names, task=spec.task, from_logits=spec.from_logits
    )
    return classifier, spec


def get_image_shape(model: keras.Model, requested_size: tuple[int, int] | None) -> ImageShape:
    """Return the shape to which images are read for `model`."""
    shape = tuple(model.inputs[0].shape[1:])
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise ValueError(
            f"The model must take images of (height, width, 1 or 3). Received: {shape}"
        )
    own_size = getattr(backbones.get_image_converter(model), "image_size", None) or shape[:2]
    if None in own_size:
        own_size = requested_size or get_metadata(model).preprocessing.image_size
        if own_size is None and OutputSpec.from_model(model).is_per_pixel:
            return shape
        if own_size is None:
            raise ValueError("The model takes images of any size. Choose one with --image_size.")
    elif requested_size not in (None, tuple(own_size)):
        raise ValueError(
            f"The model takes images of {own_size[0]}x{own_size[1]}, which --image_size does not "
            "match. Omit the flag: images are resized to fit."
        )
    return own_size[0], own_size[1], shape[2]


def _read_result_class_names(file: Path) -> tuple[str, ...] | None:
    """Return the names for a model from version 0.5.1, which has them only in `metrics.json`."""
    original = file.with_name("model.keras")
    if original.exists() and not filecmp.cmp(file, original, shallow=False):
        return None
    metrics = read_json(file.with_name("metrics.json"))
    is_own = isinstance(metrics, dict) and (file == original or "kept" in metrics)
    return tuple(metrics.get("class_names") or ()) or None if is_own else None
