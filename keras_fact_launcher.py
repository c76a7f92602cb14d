"""The entry point of the `keras-fact` command.

It is outside the package because TensorFlow reads its settings on import, which importing
`keras_fact` triggers.
"""

import os
import platform


def main() -> None:
    """Enable oneDNN for this process, unless the user has set the variable, and run the command."""
    # TensorFlow enables it by default on recent Intel processors only.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

    from keras_fact import cli

    cli.main()
