"""The rows of a delimited text file, with their line numbers."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from keras_fact.data.directories import IMAGE_SUFFIXES

MAX_FILE_SIZE = 2**30
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe precedes it.
_FORMULA = r"'*[=+\-@\t\r]"
_DELIMITERS = "\t;|,"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# The suffix marks the end of the path, so both the path and the label may contain spaces.
_PATH_THEN_LABEL = re.compile(rf'"?(.+(?:{_SUFFIX}))"?(?:\s+(.*))?', re.IGNORECASE)


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    """A parsed file. With the delimiter `" "`, a row is a path and the rest of its line."""

    rows: list[Row]
    delimiter: str
    is_unicode: bool


def read_table(file: Path) -> Table:
    """Return the rows of `file` that are not blank."""
    if not file.is_file():
        raise FileNotFoundError(f"{file} is not a file. Pass the path of a list of images.")
    if file.stat().st_size > MAX_FILE_SIZE:
        raise ValueError(f"{file} is over the limit of {MAX_FILE_SIZE:,} bytes. Split it.")
    # The library's ranking is statistical, and misreads short lists that are valid UTF-8.
    matches = charset_normalizer.from_path(
        file, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise create_encoding_error(file)
    match = min(matches, key=lambda match: match.encoding == "cp1252")
    # DOS programs end a file with this control character.
    lines = io.StringIO(str(match).rstrip("\x1a"), newline="").readlines()
    delimiter = _find_delimiter(lines)
    rows = _split_at_whitespace(lines) if delimiter == " " else _parse_csv(lines, delimiter, file)
    return Table([row for row in rows if any(row.cells)], delimiter, match.encoding != "cp1252")


def create_encoding_error(file: Path) -> ValueError:
    return ValueError(
        f"{file} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8 (in a spreadsheet, "
        "as CSV UTF-8)."
    )


def escape_formula(cell: str) -> str:
    """Return `cell` as text that a spreadsheet does not run, and that `read_table` restores."""
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def _find_delimiter(lines: list[str]) -> str:
    """Return the delimiter that the most lines have, or a space if none is in over half of them."""
    unquoted = re.sub(r'"[^"]*"', "x", "".join(x for x in lines if not x.startswith("#")))
    filled = [line for line in unquoted.splitlines() if line.strip()]
    counts = {delimiter: sum(delimiter in line for line in filled) for delimiter in _DELIMITERS}
    delimiter = max(counts, key=counts.__getitem__)
    return delimiter if 2 * counts[delimiter] > len(filled) else " "


def _parse_csv(lines: list[str], delimiter: str, file: Path) -> Iterator[Row]:
    reader, line_number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield Row(line_number, [re.sub(f"^'(?={_FORMULA})", "", x.strip()) for x in cells])
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line_number} of {file} is not valid CSV: {error}. Close its quotation mark, "
            "or shorten the cell."
        ) from error


def _split_at_whitespace(lines: list[str]) -> Iterator[Row]:
    for line_number, line in enumerate(map(str.strip, lines), 1):
        match = _PATH_THEN_LABEL.fullmatch(line)
        yield Row(line_number, list(match.groups("")) if match else line.split(maxsplit=1))
