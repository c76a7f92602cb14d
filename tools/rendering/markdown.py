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


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["-"] * len(header), *rows]
    return "\n".join(f"|{'|'.join(cells)}|" for cells in lines)


def format_task(task: str) -> str:
    """Return `"usps to mnist"` as `"USPS→MNIST"`."""
    text = re.sub(r"\w+", lambda x: _DISPLAY_NAMES.get(x[0], x[0]), task.removesuffix(" large"))
    return re.sub(r"(?<!°) to ", "→", text)


def group_records(records: Iterable[Record], field: str) -> dict[Any, list[Record]]:
    """Return the records under each value of `field`, in order of first occurrence."""
    groups: dict[Any, list[Record]] = {}
    for record in records:
        groups.setdefault(record[field], []).append(record)
    return groups
