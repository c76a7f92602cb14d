"""The images in directories, and the classes that subdirectories give them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_fact.data.classes import format_names, normalize_name

# HEIC cannot be decoded. It is listed so that such photos are reported instead of skipped.
IMAGE_SUFFIXES = tuple(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
SPLIT_NAME = re.compile(
    r"(train|val|valid|validation|test|dev|eval)(ing)?[ _-]?(set|data|\d*)", re.I
)
# Thumbnails and metadata that archivers, file managers and file servers create.
_SYSTEM_ENTRIES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
_UNNAMED_DIRECTORY = re.compile(r"(new|untitled) folder[ ()\d]*", re.I)
_CONTAINER_NAME = re.compile(r"(image|img|photo|picture|file)s?|data(set)?|unlabell?ed", re.I)


class Listing(NamedTuple):
    """One domain's files.

    Attributes:
        files: The images' paths.
        labels: Each image's class name. Empty if the domain is unlabeled.
        weights: The inverse of each image's probability of being labeled, if it is recorded.
    """

    files: list[str]
    labels: list[str]
    weights: Sequence[int] = ()


def list_directories(
    paths: Sequence[str], labeled: bool, class_names: Sequence[str] | None
) -> dict[str, Listing]:
    """List the images under each path. Unless `labeled`, subdirectories are not classes."""
    trees = {path: _Tree.from_path(Path(path).expanduser()) for path in paths}
    if not labeled:
        return {path: Listing(tree.get_files(), []) for path, tree in trees.items()}
    # Only a domain that has images directly inside several subdirectories vouches for their names.
    leaves = [[x.name for x in tree.get_children() if x.images] for tree in trees.values()]
    evident = [name for names in leaves if len(names) > 1 for name in names]
    known = set(map(_fold_case, class_names or evident))
    return {
        path: _list_classes(tree, known, is_declared=class_names is not None)
        for path, tree in trees.items()
    }


class _Tree(NamedTuple):
    """A directory, without its hidden entries and sorted by name."""

    path: Path
    images: list[str]
    subdirectories: list["_Tree"]
    has_other_files: bool

    @classmethod
    def from_path(cls, path: Path) -> "_Tree":
        if not path.is_dir():
            problem = "is not a directory" if path.exists() else "does not exist"
            raise FileNotFoundError(f"{path} {problem}. Pass the path of a directory of images.")
        tree = _scan_directory(path, ancestors=set())
        if not tree.get_files():
            raise ValueError(
                f"{path} holds no images. Put JPEG, PNG or WebP files in it, or in one "
                "subdirectory for each class."
            )
        return tree

    @property
    def name(self) -> str:
        return self.path.name

    def get_files(self) -> list[str]:
        return [*self.images, *(file for x in self.subdirectories for file in x.get_files())]

    def get_children(self) -> list["_Tree"]:
        """Return the subdirectories that hold images, at any depth."""
        return [x for x in self.subdirectories if x.images or x.get_children()]


def _list_classes(tree: _Tree, known: Collection[str], is_declared: bool) -> Listing:
    children = tree.get_children()
    if not children:
        return Listing(tree.images, [])
    if tree.images:
        raise ValueError(
            f"{tree.path} holds class directories, and also images with no class, such as "
            f"{tree.images[0]}. Move those into a class directory or elsewhere. If the "
            "subdirectories are not classes, pass `labelled=False`."
        )
    unknown = [child for child in children if _fold_case(child.name) not in known]
    if len(children) == len(unknown) == 1:
        (child,) = children
        if not child.images or _CONTAINER_NAME.fullmatch(child.name):
            return _list_classes(child, known, is_declared)
    if problem := _find_non_class_level(unknown if is_declared else children, unknown):
        raise ValueError(
            f"The subdirectories of {tree.path} {problem}, so they may not be classes. Pass those "
            f"to use, such as {children[0].path}. If they are classes, list them in `class_names`; "
            "to read all images without labels, pass `labelled=False`."
        )
    if not is_declared:
        _check_empty_directories(tree, known)
    labeled = [(file, child.name) for child in children for file in child.get_files()]
    return Listing([file for file, _ in labeled], [label for _, label in labeled])


def _find_non_class_level(children: list[_Tree], unknown: list[_Tree]) -> str | None:
    """Return why `children` look like splits or domains, or `None` if they look like classes."""
    splits = [child.name for child in children if SPLIT_NAME.fullmatch(child.name)]
    if len(splits) > 1:
        return f"include the splits {format_names(splits)}"
    inner = [{x.name for x in child.get_children()} for child in unknown if not child.images]
    if len(inner) > 1 and len(shared := set.intersection(*inner)) > 1:
        return f"hold the same subdirectories, {format_names(sorted(shared))}"
    return None


def _check_empty_directories(tree: _Tree, known: Collection[str]) -> None:
    """Raise if an empty directory could be a class, which would shift the indices after it."""
    for child in tree.subdirectories:
        is_empty = not (child.images or child.subdirectories or child.has_other_files)
        is_decided = _fold_case(child.name) in known or _UNNAMED_DIRECTORY.fullmatch(child.name)
        if is_empty and not is_decided:
            raise ValueError(
                f"{child.path} is empty, so it may or may not be a class. Remove it, or list all "
                "classes in `class_names`."
            )


def _scan_directory(path: Path, ancestors: set[Path]) -> _Tree:
    ancestors = ancestors | {path.resolve()}
    entries = list(_iterate_visible_entries(path))
    directories = sorted(Path(entry.path) for entry in entries if entry.is_dir())
    files = [entry.path for entry in entries if not entry.is_dir()]
    images = sorted(file for file in files if file.lower().endswith(IMAGE_SUFFIXES))
    # A symbolic link may point to an ancestor.
    subtrees = [_scan_directory(x, ancestors) for x in directories if x.resolve() not in ancestors]
    return _Tree(path, images, subtrees, len(images) < len(files))


def _iterate_visible_entries(path: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        yield from (x for x in entries if not (x.name.startswith(".") or x.name in _SYSTEM_ENTRIES))


def _fold_case(name: str) -> str:
    return normalize_name(name).casefold()
