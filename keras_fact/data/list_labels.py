"""The labels of list files: values, or classes that come without `class_names`."""

import os
import re
import unicodedata
import warnings
from collections.abc import Mapping

import numpy as np

from keras_fact.data.directories import Listing

_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[-−+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_MAX_NUMERIC_CLASS_COUNT = 20
_MARKUP = re.compile(r"</?[a-z]+>|&nbsp;|\*\*|`")


def check_spelling(file: str, labels: list[str]) -> None:
    """Raise if a label looks like a typing error, which would otherwise become a class."""
    fix = "Correct it or, if it is a separate class, list all classes in `class_names`."
    words = [label for label in labels if not _INTEGER.fullmatch(label)]
    if 0 < len(words) < len(labels) / 2:
        raise ValueError(f"{file} has the label {words[0]!r} among numbers. {fix}")
    spellings: dict[str, str] = {}
    for name in sorted(set(words)):
        plain = _MARKUP.sub("", unicodedata.normalize("NFKC", name))
        key = plain.casefold().rstrip(".").replace("_", " ")
        if spellings.setdefault(key, name) != name:
            raise ValueError(f"{file} has the label {name!r} beside {spellings[key]!r}. {fix}")


def parse_values(file: str, labels: list[str]) -> np.ndarray:
    """Return the labels of a regression as float32. A comma may be the decimal separator."""
    if invalid := [label for label in labels if not _NUMBER.fullmatch(label)]:
        raise ValueError(f"{file} has the label {invalid[0]!r}, which is not a number. Correct it.")
    with_commas = [label for label in labels if "," in label]
    if with_commas and all(re.fullmatch(r"[-−+]?[1-9]\d{0,2},\d{3}", x) for x in with_commas):
        raise ValueError(
            f"In {file}, the comma of {with_commas[0]!r} may separate decimals or thousands. Write "
            "decimals with a point, and thousands without a separator."
        )
    return np.array([float(x.replace(",", ".").replace("−", "-")) for x in labels], "float32")


def are_values(labels: list[str]) -> bool:
    """Return whether `labels` are numbers with fractions, and too many to be classes."""
    distinct = set(labels)
    is_numeric = all(map(_NUMBER.fullmatch, distinct)) and not all(
        map(_INTEGER.fullmatch, distinct)
    )
    return is_numeric and len(distinct) > min(_MAX_NUMERIC_CLASS_COUNT, len(labels) / 2)


def normalize_numbers(listing: Listing) -> Listing:
    """Remove the leading zeros and plus signs of integer labels."""
    labels = [str(int(x)) if _INTEGER.fullmatch(x) else x for x in listing.labels]
    return listing._replace(labels=labels)


def infer_numbered_classes(listings: Mapping[str, Listing]) -> list[str] | None:
    """Return the class names in numeric order, or `None` unless all labels are integers."""
    names = {file: set(listing.labels) for file, listing in listings.items() if listing.labels}
    if not names or not all(map(_INTEGER.fullmatch, set().union(*names.values()))):
        return None
    numbers = {file: sorted(map(int, labels)) for file, labels in names.items()}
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
    if used[-1] >= 100 * len(used):  # Identifiers, not indices.
        return list(map(str, used))
    if used[0] > 0:
        _check_first_class(listings, used)
    # Indices keep their gaps, because a class may be missing from every list.
    return list(map(str, range(used[0], used[-1] + 1) if used[0] <= 1 else used))


def _check_first_class(listings: Mapping[str, Listing], used: list[int]) -> None:
    """Raise if lists without the label 0 lack a class, and warn if that cannot be checked."""
    rows = [row for x in listings.values() for row in zip(x.files, x.labels, strict=False)]
    pairs = {(os.path.dirname(os.path.abspath(file)), label) for file, label in rows}
    directories = {directory for directory, _ in pairs}
    subject = f"The lowest label in {', '.join(listings)} is {used[0]}, which becomes index 0."
    fix = f"List all classes in `class_names`, as 0 to {used[-1]} if they count from 0."
    if len(directories) < len(pairs) or len(directories) == 1:
        warnings.warn(f"{subject} That is wrong if a lower class is absent. {fix}", stacklevel=4)
        return
    # Each directory holds one class, so its siblings show how many classes there are.
    for parent in {os.path.dirname(directory) for directory in directories}:
        names = [x.name for x in os.scandir(parent) if x.is_dir() and x.name[0] not in "._"]
        if len(names) > used[-1] - used[0] + 1 and len(names) <= used[-1] + 1:
            raise ValueError(
                f"{subject} But {parent} has {len(names)} class directories, so a class is absent "
                f"and the numbering is ambiguous. {fix}"
            )
