"""The text of a list file, as a header and rows that each name an image."""

import csv
import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_fact.data.classes import normalize_name
from keras_fact.data.directories import IMAGE_SUFFIXES

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe precedes it.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_DELIMITERS = "\t,;|"
_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
# The suffix marks the end of the path, so both the path and the label may contain spaces.
_PATH_THEN_LABEL = re.compile(rf'"?(.+{_SUFFIX})"?(?:\s+(.*))?', re.IGNORECASE)
_MAX_PREAMBLE_ROWS = 100


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    """A parsed list file.

    Attributes:
        preamble: The rows above the first image: titles, and then any header.
        rows: The other rows, without repeats of the header.
        path_column: The column of the image paths.
        is_space_delimited: Whether each row is a path, whitespace, and the rest of its line.
    """

    preamble: list[Row]
    rows: list[Row]
    path_column: int
    is_space_delimited: bool


class ImageLocator:
    """Finds the file that a cell names, relative to `root`, with or without its suffix."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._index_directory = functools.cache(_index_directory)

    def find_files(self, cell: str) -> list[str]:
        """Return the file named `cell`, or else all images that have it as their stem."""
        path = os.path.join(self.root, cell.replace("\\", "/"))
        if cell.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(path):
            return [path]
        directory, name = os.path.split(path)
        return self._index_directory(directory).get(normalize_name(name), [])

    def names_image(self, cell: str) -> bool:
        return cell.lower().endswith(IMAGE_SUFFIXES) or bool(self.find_files(cell))


def parse_table(text: str, file: Path, locator: ImageLocator) -> Table:
    """Parse `text`, the contents of `file`, with the delimiter that its first image row has."""
    lines = re.split("\r\n|\r|\n", text)

    def rank_delimiter(delimiter: str) -> tuple[bool, int, int]:
        """Prefer paths with suffixes, then the earliest row, then the most cells."""
        rows = itertools.islice(_iterate_rows(lines, delimiter, file, locator), _MAX_PREAMBLE_ROWS)
        ranks = (
            (cell.lower().endswith(IMAGE_SUFFIXES), -row.line_number, len(row.cells))
            for row in rows
            for cell in row.cells
            if locator.names_image(cell)
        )
        return max(ranks, default=(False, -len(lines) - 1, 0))

    delimiter = max([" ", *_DELIMITERS], key=rank_delimiter)
    has_suffixes, negative_line_number, cell_count = rank_delimiter(delimiter)
    if not cell_count:
        raise ValueError(
            f"{file} lists no images in {locator.root}. Write one on each line, as in "
            "`dogs/1.jpg dog`, and save it as UTF-8 text or CSV."
        )
    rows = list(_iterate_rows(lines, delimiter, file, locator))
    start = next(i for i, row in enumerate(rows) if row.line_number == -negative_line_number)

    def rank_column(column: int) -> int:
        cells = {row.get_cell(column) for row in rows[start : start + _MAX_PREAMBLE_ROWS]}
        if has_suffixes:
            return rows[start].get_cell(column).lower().endswith(IMAGE_SUFFIXES)
        return sum(map(locator.names_image, cells))

    path_column = max(range(cell_count), key=rank_column)
    while start and locator.find_files(rows[start - 1].get_cell(path_column)):
        start -= 1
    header = [row.cells for row in rows[:start][-1:]]
    body = [row for row in rows[start:] if [row.cells] != header]
    return Table(rows[:start], body, path_column, delimiter == " ")


def _iterate_rows(
    lines: list[str], delimiter: str, file: Path, locator: ImageLocator
) -> Iterator[Row]:
    """Yield the rows that are neither blank nor comments."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if not line.strip(_DELIMITERS + ' "\x1a\xa0'):
            continue
        is_comment = line.lstrip().startswith("#")
        # A quoted cell can continue on the next lines.
        continuation = () if is_comment else (f"{text}\n" for _, text in numbered)
        try:
            cells = _split_line(line, delimiter, continuation)
        except csv.Error as error:
            raise ValueError(
                f"Line {number} of {file} is not valid CSV: {error}. Shorten the cell, or close "
                "its quotation mark."
            ) from error
        inner_lines = (text for cell in cells for text in cell.split("\n")[1:])
        if any(locator.find_files(x) for text in inner_lines for x in text.split(delimiter)[:2]):
            raise ValueError(
                f"Line {number} of {file} opens a quotation mark that includes the rows after it. "
                "Close or remove it."
            )
        if not is_comment or locator.find_files(cells[0]):
            yield Row(number, cells)


def _split_line(line: str, delimiter: str, continuation: Iterator[str] | tuple[()]) -> list[str]:
    if delimiter == " ":
        match = _PATH_THEN_LABEL.fullmatch(line.strip())
        return list(filter(None, match.groups())) if match else line.strip().split(maxsplit=1)
    lines = itertools.chain([f"{line}\n"], continuation)
    cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return [
        x[1:] if x[:1] == "'" and x[1:].startswith(FORMULA_PREFIXES) else x
        for x in map(str.strip, cells)
    ]


def _index_directory(directory: str) -> dict[str, list[str]]:
    """Return the images in `directory`, under their normalized names and their stems."""
    if not os.path.isdir(directory):
        # The list and the file system may store accents differently.
        parent, name = os.path.split(directory)
        siblings = (
            os.listdir(parent) if name and not name.isascii() and os.path.isdir(parent) else ()
        )
        matches = [x for x in siblings if x != name and normalize_name(x) == normalize_name(name)]
        return _index_directory(os.path.join(parent, matches[0])) if matches else {}
    index: dict[str, list[str]] = {}
    for name in sorted(os.listdir(directory)):
        if name.lower().endswith(IMAGE_SUFFIXES):
            for key in name, os.path.splitext(name)[0]:
                index.setdefault(normalize_name(key), []).append(os.path.join(directory, name))
    return index
