"""Lists of images and labels, as people type them and spreadsheets save them."""

import math
import os
import re
from pathlib import Path

import charset_normalizer

from keras_fact.data.classes import normalize_name
from keras_fact.data.directories import IMAGE_SUFFIXES, SPLIT_NAME, Listing
from keras_fact.data.list_tables import ImageLocator, Row, Table, parse_table

MAX_FILE_SIZE = 2**30
WEIGHT_HEADING = "review_weight"
_UNICODE_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32"]
_ENCODINGS = [*_UNICODE_ENCODINGS, "cp1251", "gb18030", "cp932"]
# Other code pages, misread as Windows-1252, give symbols or long runs of accented letters.
_WESTERN_LABEL = re.compile(r"(?=.*[a-zA-Z])(?!.*[^ -~]{3})[ -~\xa0-\xff’–œŒšŠžŽ]*|[ -~]*")
_LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target")
_PATH_HEADING = re.compile("(image|img|file)?_?(path|name|id)?")
_METADATA_HEADING = re.compile(
    r"|#|unnamed:_\d+|(image_|row_)?(id|idx|index|no|number)|width|height|size|split|set|fold|"
    "review_weight|date|time|timestamp|notes?|comments?|url|site|camera|domain"
)
# How spreadsheets write an integer that is stored as a float.
_FLOAT = re.compile(r"[+-]?\d+([.,]0*|([.,]\d+)?E\+\d\d)", re.IGNORECASE)


def read_list_file(
    file: Path, root: Path | None, skip_unlabeled: bool = False, read_labels: bool = True
) -> Listing:
    """Read `path label` lines, or a CSV. Relative paths start at `root`, or beside the file."""
    if not file.is_file():
        raise FileNotFoundError(f"{file} is not a file. Pass the path of a list of images.")
    if file.stat().st_size > MAX_FILE_SIZE:
        raise ValueError(f"{file} is over the limit of {MAX_FILE_SIZE:,} bytes. Split it.")
    locator = ImageLocator(root or file.parent)
    # The default threshold would reject valid UTF-8 that has many symbols.
    matches = charset_normalizer.from_path(file, threshold=math.inf, cp_isolation=_ENCODINGS)
    if text := next((m for m in matches if m.encoding in _UNICODE_ENCODINGS), None):
        return _parse_listing(str(text), file, locator, skip_unlabeled, read_labels)
    # A list has too little text to identify a code page, but its file names can confirm one.
    causes = []
    for candidate in file.read_text("cp1252", "replace"), *map(str, matches):
        try:
            listing = _parse_listing(candidate, file, locator, skip_unlabeled, read_labels)
        except (ValueError, FileNotFoundError) as error:
            causes.append(f" Read as Windows-1252: {error}")
            continue
        has_evidence = not all(os.path.relpath(x, locator.root).isascii() for x in listing.files)
        if has_evidence or all(map(_WESTERN_LABEL.fullmatch, set(listing.labels))):
            return listing
    raise ValueError(
        f"{file} is not UTF-8, and its text encoding could not be identified. Save it as UTF-8 "
        f"(in a spreadsheet, as CSV UTF-8).{''.join(causes[:1])}"
    )


def _parse_listing(
    text: str, file: Path, locator: ImageLocator, skip_unlabeled: bool, read_labels: bool
) -> Listing:
    table = parse_table(text, file, locator)
    headings = _get_headings(table, file, locator)
    column = _find_label_column(table, headings, file) if read_labels else None
    if skip_unlabeled and column is not None:
        table = table._replace(rows=[row for row in table.rows if row.get_cell(column)])
    files = [_locate_image(row, table.path_column, file, locator) for row in table.rows]
    if column is None:
        return Listing(files, [])
    cells = [row.get_cell(column) for row in table.rows]
    if table.is_space_delimited:
        _check_single_column(cells, file)
        cells = [cell.strip('"') for cell in cells]
    labels = list(map(_normalize_cell, cells))
    first_rows: dict[str, tuple[int, str]] = {}
    for row, path, label in zip(table.rows, files, labels, strict=True):
        if not label or re.search(r"[\x00-\x1f]", label):
            raise ValueError(
                f"Line {row.line_number} of {file} has no label, or one with control characters: "
                f"{label!r}. Correct the line, or remove it."
            )
        line_number, first = first_rows.setdefault(os.path.abspath(path), (row.line_number, label))
        if first != label:
            raise ValueError(
                f"Lines {line_number} and {row.line_number} of {file} give {path} the labels "
                f"{first!r} and {label!r}. An image has one class, so remove one of them."
            )
    if WEIGHT_HEADING not in headings:
        return Listing(files, labels)
    return Listing(
        files,
        labels,
        [_parse_weight(row, headings.index(WEIGHT_HEADING), file) for row in table.rows],
    )


def _parse_weight(row: Row, column: int, file: Path) -> int:
    """A row that the user added has no weight, and stands for itself."""
    cell = _normalize_cell(row.get_cell(column) or "1")
    if not (cell.isdecimal() and int(cell) > 0):
        raise ValueError(
            f"Line {row.line_number} of {file} has the {WEIGHT_HEADING} {cell!r}, which must be a "
            "positive integer. Restore it, or remove the column."
        )
    return int(cell)


def _normalize_cell(cell: str) -> str:
    return (
        f"{float(cell.replace(',', '.')):.15g}" if _FLOAT.fullmatch(cell) else normalize_name(cell)
    )


def _get_headings(table: Table, file: Path, locator: ImageLocator) -> list[str]:
    """Return the normalized header. Raise if a row above the first image is itself data."""

    def normalize(row: Row) -> list[str]:
        return [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in row.cells]

    def is_header(row: Row) -> bool:
        cells = (cell for cell in normalize(row) if cell.strip("_"))
        return any(x in _LABEL_HEADINGS or _PATH_HEADING.fullmatch(x) for x in cells)

    if not table.preamble:
        return []
    last = table.preamble[-1]
    if not is_header(last):
        path = last.get_cell(table.path_column)
        is_as_wide = len(list(filter(None, last.cells))) >= len(
            list(filter(None, table.rows[0].cells))
        )
        values = {cell for row in table.rows for cell in row.cells} - {""}
        is_data = re.fullmatch(r"\S*[\d/\\]\S*", path) or values.intersection(last.cells)
        if is_as_wide and (is_data or any(map(is_header, table.preamble))):
            _locate_image(last, table.path_column, file, locator)
        if not is_as_wide:
            # It is a title, or a row of units below the header.
            header = next(filter(is_header, reversed(table.preamble)), None)
            return normalize(header) if header and not table.is_space_delimited else []
    return [] if table.is_space_delimited else normalize(last)


def _locate_image(row: Row, column: int, file: Path, locator: ImageLocator) -> str:
    cell, where = row.get_cell(column), f"Line {row.line_number} of {file}"
    matches = locator.find_files(cell)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{where} names {cell!r}, which matches {matches}. Add the suffix.")
    if cell.lower().endswith(IMAGE_SUFFIXES):
        raise FileNotFoundError(
            f"{where} names {locator.root / cell}, which does not exist. Correct the line, or set "
            "`root` to the directory where the paths start."
        )
    raise ValueError(
        f"{where} has no image path where one is expected: {cell[:80]!r} matches no image in "
        f"{locator.root}. Correct the line, or remove it."
    )


def _find_label_column(table: Table, headings: list[str], file: Path) -> int | None:
    """Return the index of the labels, or `None` if the list has none."""
    filled = {i for row in table.rows for i, cell in enumerate(row.cells) if cell}
    filled -= {table.path_column}
    candidates = {
        i for i in filled if i >= len(headings) or not _METADATA_HEADING.fullmatch(headings[i])
    }
    label_headings = [*_LABEL_HEADINGS, *([] if "x" in headings else ["y"])]
    heading = next((heading for heading in label_headings if heading in headings), None)
    # A cell beyond the header shows an unquoted delimiter, which shifts the columns after it.
    if heading and max(filled, default=0) < len(headings):
        candidates = {i for i in filled if headings[i] == heading}
    elif len(candidates) == 1 and not heading and min(candidates) < table.path_column:
        cells = [row.get_cell(min(candidates)) for row in table.rows]
        if any(cells == [str(i) for i in range(start, start + len(cells))] for start in (0, 1)):
            raise ValueError(
                f"The first column of {file} counts its rows, so it may not hold labels. Remove "
                "it, or add a header that names it `label`."
            )
    if len(candidates) > 1:
        raise ValueError(
            f"{file} has {len(candidates)} columns that could hold the labels. Remove the others, "
            "or add a header that names one of them `label`. Quote labels that contain delimiters."
        )
    return min(candidates, default=None)


def _check_single_column(labels: list[str], file: Path) -> None:
    """Raise if the text after the paths is several columns, and not labels that contain spaces."""
    words = [label.split() for label in labels if not label.startswith('"')]
    if len(set(map(len, words))) != 1 or len(words[0]) < 2:
        return
    columns = list(zip(*words, strict=True))
    is_numeric = [all(re.fullmatch(r"[-+.\d]+", word) for word in column) for column in columns]
    has_splits = any(all(map(SPLIT_NAME.fullmatch, column)) for column in columns)
    varying_count = sum(len(set(column)) > 1 for column in columns)
    if has_splits or is_numeric[0] or (any(is_numeric) and varying_count > 1):
        raise ValueError(
            f"{file} has {len(columns)} columns that could hold the labels, as in {labels[0]!r}. "
            "Remove the others, or quote each label that contains a space."
        )
