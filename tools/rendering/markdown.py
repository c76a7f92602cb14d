"""Formatting that the tables share."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tools.records import Record

MISSING = "–"
_DISPLAY_NAMES = {
    "chase_db1": "CHASE",
    "wbc_cellavision": "CellaVision",
    "wbc_tecom": "Tecom",
    "art_painting": "art",
    "cifar9": "CIFAR",
    "resnet": "ResNet",
    "stl9": "STL",
} | {name: name.upper() for name in ("hrf", "mnist", "svhn", "uci", "usps")}

# The format of each field in a caption.
_CONDITIONS = {
    "steps": "{} steps",
    "epochs": "{} epochs",
    "image_size": "{} px",
    "seed": "seed {}",
    "policy": "{}",
    "device": "{}",
    "backend": "{}",
    "keras": "Keras {}",
    "version": "keras_fact {}",
}


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["-"] * len(header), *rows]
    return "\n".join(f"|{'|'.join(cells)}|" for cells in lines)


def format_task(task: str) -> str:
    """Return `"usps to mnist"` as `"USPS→MNIST"`."""
    text = re.sub(r"\w+", lambda x: _DISPLAY_NAMES.get(x[0], x[0]), task.removesuffix(" large"))
    return re.sub(r"(?<!°) to ", "→", text)


def describe_conditions(records: Sequence[Record], fields: Iterable[str] = _CONDITIONS) -> str:
    """Return every value that `records` have for `fields`, as in "800 steps, seed 0/1"."""
    return ", ".join(
        _CONDITIONS[field].format("/".join(map(str, values)))
        for field in fields
        if (values := sorted({x[field] for x in records if field in x}))
    )


def group_records(records: Iterable[Record], *fields: str) -> dict[Any, list[Record]]:
    """Return the records under each value of one field, or tuple of several, in order."""
    groups: dict[Any, list[Record]] = {}
    for record in records:
        key = tuple(map(record.get, fields))
        groups.setdefault(key if len(fields) > 1 else key[0], []).append(record)
    return groups
