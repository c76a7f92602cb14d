"""CSV files that a spreadsheet opens without running any cell as a formula."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_fact.backend import write_atomically
from keras_fact.data.list_tables import escape_formula


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream `rows` to `path`. Text that looks like a formula gets an apostrophe, as in Excel."""

    def escape(cell: object) -> object:
        return escape_formula(cell) if isinstance(cell, str) else cell

    # Without the byte order mark, Excel misreads UTF-8.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open(
            "w", encoding="utf-8-sig", errors="backslashreplace", newline=""
        ) as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(escape, row) for row in rows)
