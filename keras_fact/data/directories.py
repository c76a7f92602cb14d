"""The images in directories, and the classes that subdirectories give them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_fact.data.classes import format_names, normalize_name

# HEIC cannot be decoded. It is listed so that such photos are reported instead of skipped.
IMAGE_SUFFIXES = tuple(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
_SPLIT_NAME = re.compile(
    r"(train|val|valid|validation|test|dev|eval)(ing)?[ _-]?(set|data|\d*)", re.I
)
# Thumbnails and metadata that archivers, file managers and file servers create.
_SYSTEM_ENTRIES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
_CONTAINER_NAME = re.compile(r"(image|img|photo|picture|file)s?|data(set)?|unlabell?ed", re.I)


class Listing(NamedTuple):
    """One domain's files.

    Attributes:
        files: The images' paths.
        labels: Each image's class name or value, as typed. Empty if the domain is unlabeled.
        weights: The inverse of each image's probability of being labeled, if it is recorded.
        delimiter: That of the list file, if there is one.
    """

    files: list[str]
    labels: list[str]
    weights: Sequence[float] = ()
    delimiter: str = ""


def has_image_suffix(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def list_images(directory: Path) -> list[str]:
    """Return the images under `directory`, at any depth. Raise if there are none."""
    if not directory.is_dir():
        problem = "is not a directory" if directory.exists() else "does not exist"
        raise FileNotFoundError(f"{directory} {problem}. Pass the path of a directory of images.")
    if not (files := _find_images(directory, ancestors=set())):
        raise ValueError(
            f"{directory} holds no images. Put JPEG, PNG or WebP files in it, or in one "
            "subdirectory for each class."
        )
    return files


def list_directories(
    paths: Sequence[str], labeled: bool, class_names: Sequence[str] | None
) -> dict[str, Listing]:
    """List the images under each path. Unless `labeled`, subdirectories are not classes."""
    listings = {}
    for path in paths:
        files = list_images(root := Path(path).expanduser())
        listings[path] = Listing(files, _infer_labels(root, files, class_names) if labeled else [])
    return listings


def _infer_labels(root: Path, files: list[str], class_names: Sequence[str] | None) -> list[str]:
    """Return the subdirectory of `root` that has each file, or nothing if `root` is flat."""
    parents = [os.path.relpath(file, root).split(os.sep)[:-1] for file in files]
    if not any(parents):
        return []
    if [] in parents:
        raise ValueError(
            f"{root} holds class directories, and also images with no class, such as "
            f"{files[parents.index([])]}. Move those into a class directory or elsewhere. If the "
            "subdirectories are not classes, pass `labelled=False`."
        )
    # The subdirectories inside each one, with "" for its own images.
    children: dict[str, set[str]] = {}
    for name, *inner in parents:
        children.setdefault(name, set()).add(inner[0] if inner else "")
    declared = {normalize_name(name).casefold() for name in class_names or ()}
    unknown = {x: y for x, y in children.items() if normalize_name(x).casefold() not in declared}
    first = next(iter(children))
    is_wrapper = "" not in children[first] or _CONTAINER_NAME.fullmatch(first)
    if len(children) == len(unknown) == 1 and is_wrapper:
        return _infer_labels(root / first, files, class_names)
    if problem := _find_non_class_level(unknown):
        raise ValueError(
            f"The subdirectories of {root} {problem}, so they may not be classes. Pass those to "
            f"use, such as {root / first}. If they are classes, list them in `class_names`; to "
            "read all images without labels, pass `labelled=False`."
        )
    # An empty class would shift the indices after it.
    for entry in _list_entries(root) if class_names is None else ():
        if entry.is_dir() and entry.name not in children and not _list_entries(Path(entry)):
            raise ValueError(
                f"{entry.path} is empty, so it may or may not be a class. Remove it, or list all "
                "classes in `class_names`."
            )
    return [name for name, *_ in parents]


def _find_non_class_level(children: dict[str, set[str]]) -> str | None:
    """Return why `children` look like splits or domains, or `None` if they look like classes."""
    if len(splits := list(filter(_SPLIT_NAME.fullmatch, children))) > 1:
        return f"include the splits {format_names(splits)}"
    inner = [names for names in children.values() if "" not in names]
    if len(inner) > 1 and len(shared := set.intersection(*inner)) > 1:
        return f"hold the same subdirectories, {format_names(sorted(shared))}"
    return None


def _find_images(directory: Path, ancestors: set[Path]) -> list[str]:
    # A symbolic link may point to an ancestor.
    if (resolved := directory.resolve()) in ancestors:
        return []
    entries = _list_entries(directory)
    images = [x.path for x in entries if not x.is_dir() and has_image_suffix(x.name)]
    nested = (_find_images(Path(x), ancestors | {resolved}) for x in entries if x.is_dir())
    return images + [file for files in nested for file in files]


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries that are not hidden, sorted by name."""
    entries = (x for x in os.scandir(directory) if x.name[0] != ".")
    return sorted((x for x in entries if x.name not in _SYSTEM_ENTRIES), key=lambda x: x.name)
