"""Rows of results, formatted as text."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Rows = Sequence[Mapping[str, Any]]


def format_cells(rows: Rows) -> list[list[str]]:
    """Return the headings, and then each row's values, as text."""

    def format_value(column: str, value: Any) -> str:
        if isinstance(value, float):
            return (
                f"{value:.1%}" if column.endswith(("accuracy", "share", "dice")) else f"{value:.3f}"
            )
        return "–" if value is None else str(value)

    headings = [column.replace("_", " ") for column in rows[0]]
    return [headings, *([format_value(*item) for item in row.items()] for row in rows)]


def format_table(rows: Rows) -> str:
    headings, *lines = format_cells(rows)
    table = Table(box=box.MARKDOWN)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left")
    for line in lines:
        # Plain strings would be read as markup.
        table.add_row(*map(Text, line))
    text = io.StringIO()
    Console(file=text, width=200, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().strip() + "\n"
