"""The labels of list files, as values or as classes."""

import os
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from keras_fact.data.directories import Listing

_NUMBER = re.compile(r"[-−+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
# The separator of such a number may mark decimals or thousands.
_AMBIGUOUS_NUMBER = re.compile(r"[-−+]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_NUMERIC_CLASS_COUNT = 20
# Integers that average a wider spacing are identifiers, and not indices.
_MAX_INDEX_SPACING = 100


def parse_values(
    file: str | os.PathLike[str], cells: Sequence[str], delimiter: str, heading: str = "label"
) -> np.ndarray:
    """Return a column of numbers as float32. A comma may be the decimal separator."""
    values = np.array([float(_to_decimal(x)) if _NUMBER.fullmatch(x) else np.nan for x in cells])
    if invalid := np.flatnonzero(~(np.abs(values) <= np.finfo("float32").max)).tolist():
        raise ValueError(
            f"{file} has the {heading} {cells[invalid[0]]!r}, which is not a number in the range "
            "of float32. Write it without a unit or thousands separators, as in -1250.5."
        )
    # A program that writes three decimals writes them in every row.
    is_fixed_point = delimiter != ";" and all("." in cell for cell in cells)
    for separator in "," if is_fixed_point else ",.":
        separated = [cell for cell in cells if separator in cell]
        if separated and all(map(_AMBIGUOUS_NUMBER.fullmatch, separated)):
            raise ValueError(
                f"In {file}, the {separator!r} of {separated[0]!r} may separate decimals or "
                "thousands. Write thousands without a separator, or add a fourth decimal."
            )
    return values.astype("float32")


def are_values(labels: list[str]) -> bool:
    """Return whether `labels` are numbers with fractions, and too many to be classes."""
    distinct = set(labels)
    is_numeric = all(map(_NUMBER.fullmatch, distinct)) and None in map(_parse_integer, distinct)
    return is_numeric and len(distinct) > min(_MAX_NUMERIC_CLASS_COUNT, len(labels) / 2)


def match_numbers(listing: Listing, class_names: Sequence[str]) -> Listing:
    """Replace each label that is not in `class_names` by the only name of the same number."""
    numbers = list(map(_parse_number, class_names))
    spellings = {
        label: class_names[numbers.index(number)]
        for label in set(listing.labels) - set(class_names)
        if (number := _parse_number(label)) is not None and numbers.count(number) == 1
    }
    return listing._replace(labels=[spellings.get(label, label) for label in listing.labels])


def infer_numbered_classes(listings: Mapping[str, Listing]) -> list[str] | None:
    """Return the classes in numeric order if all labels are integers. Raise on typing errors."""
    numbers: dict[str, list[int]] = {}
    for file, listing in listings.items():
        integers = set(map(_parse_integer, set(listing.labels)))
        if None in integers:
            _check_spelling(file, listing.labels)
        elif integers:
            numbers[file] = sorted(x for x in integers if x is not None)
    if not numbers or len(numbers) < sum(bool(x.labels) for x in listings.values()):
        return None
    for file, own in numbers.items():
        if own[0] < 0:
            raise ValueError(
                f"{file} has the label {own[0]}. Number classes from 0 or 1, and list unlabeled "
                "images in a file with no labels."
            )
        shifted = [other for other, values in numbers.items() if values == [n + 1 for n in own]]
        if own[0] == 0 and shifted:
            raise ValueError(
                f"{file} seems to number its classes from 0, and {shifted[0]} from 1. Number them "
                "alike or, if the numbers are right, list them all in `class_names`."
            )
    used = sorted(set().union(*numbers.values()))
    are_indices = used[-1] < _MAX_INDEX_SPACING * len(used)
    if are_indices and used[0] > 0:
        warnings.warn(
            f"The lowest label in {', '.join(numbers)} is {used[0]}, which becomes index 0. If a "
            "lower class is absent, list all classes in `class_names`.",
            stacklevel=3,
        )
    # Indices keep their gaps, because a class may be missing from every list.
    return list(map(str, range(used[0], used[-1] + 1) if are_indices and used[0] <= 1 else used))


def _check_spelling(file: str, labels: list[str]) -> None:
    """Raise if a label looks like a typing error, which would otherwise become a class."""
    fix = "Correct it or, if it is a separate class, list all classes in `class_names`."
    words = [label for label in labels if not _NUMBER.fullmatch(label)]
    if 0 < len(words) < len(labels) / 2:
        raise ValueError(f"{file} has the label {words[0]!r} among numbers. {fix}")
    spellings: dict[str | Decimal, str] = {}
    for name in sorted(set(labels)):
        text = unicodedata.normalize("NFKC", name).casefold().rstrip(".").replace("_", " ")
        key = text if (number := _parse_number(name)) is None else number
        if spellings.setdefault(key, name) != name:
            raise ValueError(f"{file} has the label {name!r} beside {spellings[key]!r}. {fix}")


def _to_decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", ".").replace("−", "-"))


def _parse_number(text: str) -> Decimal | None:
    """Return the value of `text`, or `None` unless it has exactly one."""
    is_number = _NUMBER.fullmatch(text) and not _AMBIGUOUS_NUMBER.fullmatch(text)
    return _to_decimal(text) if is_number else None


def _parse_integer(text: str) -> int | None:
    number = _parse_number(text)
    return int(number) if number is not None and number == int(number) else None
