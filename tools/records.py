"""The results file: one JSON object per line, for each finished run or benchmark case."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]

RESULTS_PATH = Path(__file__).with_name("results.jsonl")


def read_records(path: Path) -> list[Record]:
    """Return the records in `path`, oldest first. A missing file has none."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def find_record(path: Path, fields: Record) -> Record | None:
    """Return the newest record in `path` that has all of `fields`."""
    return next((x for x in reversed(read_records(path)) if fields.items() <= x.items()), None)


def append_record(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
