"""The JSON file of a command that only scores."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_fact.backend import write_json
from keras_fact.backend.output_directory import OutputDirectory
from keras_fact.cli.options import Options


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
