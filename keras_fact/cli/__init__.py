"""Keeps Keras image models accurate on a new domain.

Usage:
  keras-fact check    --model=FILE.keras --source=DIR --target=DIR
  keras-fact adapt    --model=FILE.keras --target=DIR [--target=DIR ...] --output=DIR
  keras-fact train    --source=DIR [--source=DIR ...] [--target=DIR ...] --output=DIR
  keras-fact compare  --source=DIR [--source=DIR ...] --target=DIR --output=DIR
  keras-fact predict  --model=FILE.keras --target=DIR [--output=FILE.csv]
  keras-fact evaluate --model=FILE.keras --target=DIR
  keras-fact demo     [--output=DIR]

check     Tests for a shift, and estimates the accuracy on --target.
adapt     Adapts a trained model without its training data, and keeps it unchanged unless
          evidence or --support_set favors another candidate.
train     Does the same with the training data. Without a target, it generalizes with FACT.
compare   Adds MEC, FACT+MEC, SelfEnsembling, CORAL, DANN and MCC as candidates.
predict   Writes each image's class or value to a CSV file, or its mask to a PNG file.
evaluate  Scores a model on labeled images.
demo      Adapts a digit classifier from MNIST to the UCI digits.
"""

import sys
import warnings

from absl import app, flags, logging

from keras_fact.cli import commands
from keras_fact.cli.options import FLAGS, Options, translate_arguments
from keras_fact.cli.sites import split_sites


def main() -> None:
    # absl reads its help from the main module, which for an installed command is a stub.
    sys.modules["__main__"].__doc__ = __doc__
    for flag in FLAGS:
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[flag.name])
    warnings.formatwarning = lambda text, *_: f"Warning: {translate_arguments(str(text))}\n"
    app.run(_run_command)


def _run_command(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in commands.COMMANDS:
        names = ", ".join(commands.COMMANDS)
        raise app.UsageError(f"Expected one command of {names}. Received: {argv[1:]}", exitcode=2)
    logging.set_verbosity(logging.WARNING)
    try:
        options = Options.from_flags(argv[1])
        commands.run_sites(split_sites(options, flags.FLAGS.target, flags.FLAGS.support_set))
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"keras-fact: {translate_arguments(str(error))}")
    except KeyboardInterrupt:
        sys.exit("\nkeras-fact: Interrupted. Training resumes if you repeat the command.")
