"""The command line, after `keras_fact_launcher` has parsed its flags."""

import sys
import warnings

from absl import flags

from keras_fact.cli import commands
from keras_fact.cli.display import display_progress
from keras_fact.cli.options import Options, translate_arguments
from keras_fact.cli.sites import split_sites


def run_command(command: str) -> None:
    warnings.formatwarning = lambda text, *_: f"Warning: {translate_arguments(str(text))}\n"
    try:
        options = Options.from_flags(command)
        with display_progress(options.verbose):
            commands.run_sites(split_sites(options, flags.FLAGS.target, flags.FLAGS.support_set))
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"keras-fact: {translate_arguments(str(error))}")
    except KeyboardInterrupt:
        sys.exit("\nkeras-fact: Interrupted. Training resumes if you repeat the command.")
