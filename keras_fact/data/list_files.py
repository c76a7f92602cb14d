"""Lists of images and labels, as people type them and spreadsheets save them."""

import itertools
import os
import re
from pathlib import Path

from keras_fact.data import list_labels
from keras_fact.data.classes import normalize_name
from keras_fact.data.directories import Listing, has_image_suffix
from keras_fact.data.image_locator import ImageLocator
from keras_fact.data.list_tables import Row, Table, create_encoding_error, read_table

WEIGHT_HEADING = "review_weight"
_LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "target")
_KNOWN_HEADING = re.compile(
    "|".join([*_LABEL_HEADINGS, "image|img|file|(image|img|file)?_?(path|name|id)"])
)
_METADATA_HEADING = re.compile(
    r"|#|unnamed:_\d+|(image_|row_)?(id|idx|index|no|number)|width|height|size|split|set|fold|"
    "review_weight|date|time|timestamp|notes?|comments?|url|site|camera|domain"
)
# Other code pages, decoded as Windows-1252, give symbols or long runs of accented letters.
_WESTERN_LABEL = re.compile(r"(?=.*[a-zA-Z])(?!.*[^ -~]{3})[ -~\xa0-\xff’–œŒšŠžŽ]*|[ -~]*")


def read_list_file(
    file: Path, root: Path | None, skip_unlabeled: bool = False, read_labels: bool = True
) -> Listing:
    """Read `path label` lines, or a CSV. Relative paths start at `root`, or beside the file."""
    table, locator = read_table(file), ImageLocator(root or file.parent)
    rows = [x for x in table.rows if x.cells[0][:1] != "#" or locator.find_files(x.cells[0])]
    _check_quotation_marks(rows, table.delimiter, file, locator)
    path_column = _find_path_column(rows, file, locator)
    headings, rows = _split_header(rows, path_column, locator)
    if table.delimiter == " ":
        headings = []
    label_column = _find_label_column(rows, headings, path_column, file) if read_labels else None
    if skip_unlabeled and label_column is not None:
        rows = [row for row in rows if row.get_cell(label_column)]
    files = [_locate_image(row, path_column, file, locator) for row in rows]
    if label_column is None:
        return Listing(files, [])
    labels = _read_labels(table._replace(rows=rows), label_column, files, file)
    listing = Listing(files, labels, delimiter=table.delimiter)
    if WEIGHT_HEADING not in headings:
        return listing
    # A row that the user added has no weight, and represents only itself.
    cells = [row.get_cell(headings.index(WEIGHT_HEADING)) or "1" for row in rows]
    weights = list_labels.parse_values(file, cells, table.delimiter, WEIGHT_HEADING)
    if invalid := [x for x, weight in zip(cells, weights, strict=True) if weight < 1 or weight % 1]:
        raise ValueError(
            f"{file} has the {WEIGHT_HEADING} {invalid[0]!r}, which must be a positive integer. "
            "Restore it, or remove the column."
        )
    return listing._replace(weights=weights.tolist())


def _check_quotation_marks(
    rows: list[Row], delimiter: str, file: Path, locator: ImageLocator
) -> None:
    """Raise if a cell of several lines contains other rows."""
    for row in rows:
        lines = (line for cell in row.cells for line in cell.splitlines()[1:])
        if any(locator.find_files(x.strip()) for line in lines for x in line.split(delimiter)):
            raise ValueError(
                f"Line {row.line_number} of {file} opens a quotation mark that includes the rows "
                "after it. Close or remove it."
            )


def _find_path_column(rows: list[Row], file: Path, locator: ImageLocator) -> int:
    """Return the column with the most image suffixes or, if there are none, the most stems."""
    columns = list(itertools.zip_longest(*(row.cells for row in rows), fillvalue=""))
    counts = [sum(map(has_image_suffix, column)) for column in columns]
    if any(counts):
        return counts.index(max(counts))
    stems = [tuple(dict.fromkeys(filter(locator.find_files, column))) for column in columns]
    if not any(stems):
        raise ValueError(
            f"{file} lists no images in {locator.root}. Write one on each line, as in "
            "`dogs/1.jpg dog`, with one delimiter throughout, and save it as UTF-8 text or CSV."
        )
    longest = max(stems, key=len)
    if any(len(other) == len(longest) and other != longest for other in stems):
        raise ValueError(f"Several columns of {file} could name its images. Add the file suffixes.")
    return stems.index(longest)


def _split_header(
    rows: list[Row], path_column: int, locator: ImageLocator
) -> tuple[list[str], list[Row]]:
    """Return the normalized headings, and the rows that must name an image.

    Of the rows above the first image, the header is the last with a known heading, or else the
    last, if it is as wide as the data. The others are titles.
    """

    def get_headings(row: Row) -> list[str]:
        return [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in row.cells]

    paths = (row.get_cell(path_column) for row in rows)
    start = next(i for i, x in enumerate(paths) if has_image_suffix(x) or locator.find_files(x))
    if not start:
        return [], rows
    known = [i for i in range(start) if any(map(_KNOWN_HEADING.fullmatch, get_headings(rows[i])))]
    header = rows[index := max(known, default=start - 1)]
    units_and_data = [row for row in rows[index + 1 : start] if row.get_cell(path_column)]
    body = [row for row in units_and_data + rows[start:] if row.cells != header.cells]
    # A row whose image is missing must be reported, and not taken for the header.
    has_path = re.fullmatch(r"\S*[\d/\\]\S*", header.get_cell(path_column))
    has_label = any(cell and cell in header.cells for row in body for cell in row.cells)
    if not known and (has_path or has_label):
        return [], [header, *body]
    is_title = not known and sum(map(bool, header.cells)) < sum(map(bool, rows[start].cells))
    return [] if is_title else get_headings(header), body


def _find_label_column(
    rows: list[Row], headings: list[str], path_column: int, file: Path
) -> int | None:
    """Return the index of the labels, or `None` if the list has none."""
    filled = {i for row in rows for i, cell in enumerate(row.cells) if cell} - {path_column}
    heading = next((heading for heading in _LABEL_HEADINGS if heading in headings), None)
    # A cell beyond the header shows an unquoted delimiter, which shifts the columns after it.
    if heading and max(filled, default=0) < len(headings):
        columns = [i for i in filled if headings[i] == heading]
    else:
        columns = [
            i for i in filled if i >= len(headings) or not _METADATA_HEADING.fullmatch(headings[i])
        ]
    if len(columns) > 1:
        raise ValueError(
            f"{file} has {len(columns)} columns that could hold the labels. Remove the others, "
            "or add a header that names one of them `label`. Quote labels that contain delimiters."
        )
    if columns and not heading and columns[0] < path_column:
        cells = [row.get_cell(columns[0]) for row in rows]
        if any(cells == [str(i) for i in range(start, start + len(cells))] for start in (0, 1)):
            raise ValueError(
                f"The first column of {file} counts its rows, so it may not hold labels. Remove "
                "it, or add a header that names it `label`."
            )
    return min(columns, default=None)


def _locate_image(row: Row, column: int, file: Path, locator: ImageLocator) -> str:
    cell, location = row.get_cell(column), f"Line {row.line_number} of {file}"
    matches = locator.find_files(cell)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{location} names {cell!r}, which matches {matches}. Add the suffix.")
    if has_image_suffix(cell):
        raise FileNotFoundError(
            f"{location} names {locator.root / cell}, which does not exist. Correct the line, set "
            "`root` to the directory where the paths start, or save the list as UTF-8."
        )
    raise ValueError(
        f"{location} has no image path where one is expected: {cell[:80]!r} matches no image in "
        f"{locator.root}. Correct the line, or remove it."
    )


def _read_labels(table: Table, column: int, images: list[str], file: Path) -> list[str]:
    labels = [normalize_name(row.get_cell(column)) for row in table.rows]
    if not (table.is_unicode or all(map(_WESTERN_LABEL.fullmatch, set(labels)))):
        raise create_encoding_error(file)
    if table.delimiter == " ":
        if all(len(re.findall(r'"[^"]*"|\S+', label)) > 1 for label in labels):
            raise ValueError(
                f"{file} has several columns that could hold the labels, as in {labels[0]!r}. "
                "Remove the others, or quote each label that contains a space."
            )
        labels = [label.strip('"') for label in labels]
    first_rows: dict[str, tuple[int, str]] = {}
    for row, image, label in zip(table.rows, images, labels, strict=True):
        if not label or re.search(r"[\x00-\x1f]", label):
            raise ValueError(
                f"Line {row.line_number} of {file} has no label, or one with control characters: "
                f"{label!r}. Correct the line, or remove it."
            )
        line_number, first = first_rows.setdefault(os.path.abspath(image), (row.line_number, label))
        if first != label:
            raise ValueError(
                f"Lines {line_number} and {row.line_number} of {file} give {image} the labels "
                f"{first!r} and {label!r}. An image has one class, so remove one of them."
            )
    return labels
