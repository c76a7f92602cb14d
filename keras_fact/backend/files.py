"""File writes that an interruption cannot leave half-finished."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which is renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=path.parent) as directory:
        # Writers infer the format from the suffix.
        yield (temporary_path := Path(directory, f"partial.{path.name}"))
        temporary_path.replace(path)


def write_json(path: Path, value: Any) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2))


def read_json(path: Path) -> Any:
    """Return the contents of `path`, or `{}` if it does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}. Restore or remove it.") from error
