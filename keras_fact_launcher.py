"""The entry point and the flags of the `keras-fact` command.

It is outside the package, whose import takes seconds and makes TensorFlow read its settings.
"""

import faulthandler
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import app, flags

_USAGE = """Keeps Keras image models accurate on a new domain.

Usage:
  keras-fact check    --model=FILE.keras --source=DIR --target=DIR
  keras-fact adapt    --model=FILE.keras [--source=DIR] --target=DIR --output=DIR
  keras-fact train    --source=DIR [--source=DIR ...] [--target=DIR ...] --output=DIR
  keras-fact compare  --source=DIR [--source=DIR ...] --target=DIR --output=DIR
  keras-fact predict  --model=FILE.keras --target=DIR [--output=FILE.csv]
  keras-fact evaluate --model=FILE.keras --target=DIR
  keras-fact demo     [--output=DIR]

check     Tests for a shift, and estimates the accuracy on --target.
adapt     Adapts a trained model to --target, and gives a verdict and the images to label.
train     Does the same for a new model. Without a target, it generalizes with FACT.
compare   Adds MEC, FACT+MEC, SelfEnsembling, CORAL, DANN and MCC as candidates.
predict   Writes each image's class or value to a CSV file, or its mask to a PNG file.
evaluate  Scores a model on labeled images.
demo      Adapts a digit classifier from MNIST to the UCI digits.
"""
COMMANDS = ("check", "adapt", "train", "compare", "predict", "evaluate", "demo")
DEFAULT_PRESET, FINE_TUNED_PRESET = "hf://facebook/dinov2-small", "hf://timm/resnet18.tv_in1k"
SMALL_MODEL = "small"
TASKS = CLASSIFICATION, SEGMENTATION, REGRESSION = "classification", "segmentation", "regression"

_LAYOUTS = "a directory of class directories, one of images/ and masks/, or a list file"
FLAGS: list[flags.FlagHolder[Any]] = [
    flags.DEFINE_multi_string("source", [], f"Labeled images: {_LAYOUTS}."),
    flags.DEFINE_multi_string(
        "target",
        [],
        f"Images of the new domain: a flat directory, {_LAYOUTS}. NAME=PATH names a site.",
    ),
    flags.DEFINE_multi_string("support_set", [], f"Labeled target images: review.csv, {_LAYOUTS}."),
    flags.DEFINE_list("class_prior", None, "The target's class proportions: cat=0.8,dog=0.2."),
    flags.DEFINE_string(
        "output",
        None,
        "The directory for the results; for `predict`, the CSV file or the masks' directory.",
    ),
    flags.DEFINE_string(
        "model",
        None,
        f"A .keras file, a KerasHub preset, or `{SMALL_MODEL}` for a small network trained from "
        f"scratch. `train` defaults to a frozen {DEFAULT_PRESET}. With --methods, --steps or "
        f"--learning_rate it fine-tunes {FINE_TUNED_PRESET}, as `compare` does.",
    ),
    flags.DEFINE_string(
        "foundation_model", None, f"A preset that labels the target, such as {DEFAULT_PRESET}."
    ),
    flags.DEFINE_float("min_accuracy", None, "The accuracy that you need, from 0 to 1.", 0, 1),
    flags.DEFINE_integer("review_count", None, "Images to label next: 20, or 2 masks.", 1),
    flags.DEFINE_bool(
        "exit_code", False, "Whether `check` exits with 3 unless its verdict is keep."
    ),
    flags.DEFINE_bool("verbose", False, "Whether to show the logs of TensorFlow and of each step."),
    flags.DEFINE_enum("task", None, TASKS, "By default, that of the model, or else of --source."),
    flags.DEFINE_string(
        "image_size",
        None,
        "As in 112 or 96x128. By default, the model's; 224 for a preset; 32 for `small`.",
    ),
    flags.DEFINE_integer("steps", None, "The most training steps for each model.", lower_bound=0),
    flags.DEFINE_integer(
        "batch_size", None, "Labeled images per step: 32, or 8 crops.", lower_bound=2
    ),
    flags.DEFINE_float("learning_rate", None, "Adam's initial learning rate.", lower_bound=0),
    flags.DEFINE_list("methods", None, "Methods to train too, as in MEC,FACT+MEC,DANN."),
    flags.DEFINE_list(
        "class_names", None, "The model's classes in output order. By default, stored or sorted."
    ),
    flags.DEFINE_list("scale", None, "The factor from 0-255 to a .keras model's inputs: 1/255."),
    flags.DEFINE_list("offset", None, "Added after --scale. Either may have a value per channel."),
    flags.DEFINE_integer("bit_depth", None, "The significant bits of 16-bit image files."),
    flags.DEFINE_bool("from_logits", None, "Whether a .keras model returns logits."),
    flags.DEFINE_string(
        "root", None, "Where the paths in a list file start. By default, beside it."
    ),
    flags.DEFINE_bool("labelled", True, "Whether the subdirectories of --target are classes."),
    flags.DEFINE_bool("overwrite", False, "Whether to replace an unedited result in --output."),
    flags.DEFINE_integer("seed", 0, "The random seed.", lower_bound=0, upper_bound=2**31 - 1),
]


def main() -> None:
    # absl reads its help from the main module, which for an installed command is a stub.
    sys.modules["__main__"].__doc__ = _USAGE
    for flag in FLAGS:
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[flag.name])
    app.run(_run_command)


def check_paths_exist(paths: Iterable[str]) -> None:
    for path in paths:
        if not Path(path).expanduser().exists():
            raise FileNotFoundError(f"{path} does not exist. Give a directory or a list file.")


def _run_command(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in COMMANDS:
        names = ", ".join(COMMANDS)
        raise app.UsageError(f"Expected one command of {names}. Received: {argv[1:]}", exitcode=2)
    values = flags.FLAGS
    try:
        # `NAME=PATH` is checked later, when it is split.
        check_paths_exist(
            x for x in values.source + values.target + values.support_set if "=" not in x
        )
    except FileNotFoundError as error:
        sys.exit(f"keras-fact: {error}")
    # TensorFlow enables oneDNN by default on recent Intel processors only.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not values.verbose:
        _discard_native_logs()

    from keras_fact import cli

    cli.run_command(argv[1])


def _discard_native_logs() -> None:
    """Keep Python's standard error, and discard what C++ code writes, which no setting silences."""
    descriptor = sys.stderr.fileno()
    sys.stderr = os.fdopen(os.dup(descriptor), "w", 1, sys.stderr.encoding, sys.stderr.errors)
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    # A crash in that code still shows where it happened.
    faulthandler.enable(sys.stderr)
