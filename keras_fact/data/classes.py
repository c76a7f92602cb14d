"""One map from class names to indices, for all domains."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence


def create_class_map(
    domains: Mapping[str, Collection[str]], class_names: Sequence[str] | None = None
) -> tuple[list[str], dict[str, int]]:
    """Return the class names in index order, and the index of each spelling.

    Names that differ only in letter case, word separators, leading zeros or Unicode normalization
    are one class, unless a single domain has both.

    Args:
        domains: The class names that each labeled domain uses, under the domain's name.
        class_names: The only classes allowed, in index order. By default, all that occur, sorted.
    """
    spellings = [*([] if class_names is None else [class_names]), *domains.values()]
    colliding = {
        key
        for names in spellings
        for key, count in Counter(map(_canonicalize, set(map(normalize_name, names)))).items()
        if count > 1
    }

    def get_key(name: str) -> str:
        return normalize_name(name) if _canonicalize(name) in colliding else _canonicalize(name)

    if class_names is None:
        _check_overlap({domain: set(map(get_key, names)) for domain, names in domains.items()})
        first = {get_key(n): normalize_name(n) for names in reversed(spellings) for n in names}
        class_names = sorted(first.values())
    indices = {get_key(name): index for index, name in enumerate(class_names)}
    for domain, names in domains.items():
        if unknown := sorted(name for name in names if get_key(name) not in indices):
            raise ValueError(
                f"The classes do not match: {domain} has {format_names(unknown)}, but the known "
                f"classes are {format_names(class_names)}. Rename or remove the others."
            )
    used = (name for names in domains.values() for name in names)
    return list(class_names), {name: indices[get_key(name)] for name in used}


def check_same_order(stored: Sequence[str] | None, names: Sequence[str], origin: str) -> None:
    """Raise if a class has another index in `names`, from `origin`, than the model has stored."""
    indices = {normalize_name(name): index for index, name in enumerate(stored or ())}
    if any(indices.get(normalize_name(name), i) != i for i, name in enumerate(names)):
        raise ValueError(
            f"The model's classes are {format_names(stored or ())}, in that order, but {origin} "
            f"has {format_names(names)}. Pass the model's order as `class_names`."
        )


def normalize_name(name: str) -> str:
    # macOS stores an accent as a separate character.
    return unicodedata.normalize("NFC", name.strip())


def format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")


def _canonicalize(name: str) -> str:
    name = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", normalize_name(name).casefold())
    return re.sub(r"^0+(?=\d+$)", "", name)


def _check_overlap(domains: Mapping[str, set[str]]) -> None:
    for domain, names in domains.items():
        others = set().union(*(keys for other, keys in domains.items() if other != domain))
        if others and names.isdisjoint(others):
            raise ValueError(
                f"The classes do not match: {domain} has {format_names(sorted(names))}, and the "
                f"other domains have {format_names(sorted(others))}. Give each class the same name "
                "everywhere or, if they share none, list them all in `class_names`."
            )
