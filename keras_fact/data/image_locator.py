"""The image files that the cells of a list name."""

import functools
import os
from pathlib import Path

from keras_fact.data.classes import normalize_name
from keras_fact.data.directories import has_image_suffix


class ImageLocator:
    """Finds files relative to `root`, with either path separator and either accent encoding."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._index_directory = functools.cache(_index_directory)

    def find_files(self, cell: str) -> list[str]:
        """Return the image named `cell`, or else all images that have it as their stem."""
        # A backslash is a separator only if no file has it in its name.
        for spelling in dict.fromkeys([cell, cell.replace("\\", "/")]):
            path = os.path.join(self.root, spelling)
            if has_image_suffix(path) and os.path.isfile(path):
                return [path]
            if files := list(filter(has_image_suffix, self._find_entries(path))):
                return files
        return []

    def _find_entries(self, path: str) -> list[str]:
        parent, name = os.path.split(path)
        is_resolved = parent == path or os.path.isdir(parent)
        directories = [parent] if is_resolved else filter(os.path.isdir, self._find_entries(parent))
        return [
            entry
            for directory in directories
            for entry in self._index_directory(directory).get(normalize_name(name), ())
        ]


def _index_directory(directory: str) -> dict[str, list[str]]:
    """Return the paths in `directory` by normalized name, and those of images by stem too."""
    index: dict[str, list[str]] = {}
    for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
        # In a CSV file, a byte that is not valid UTF-8 is written as an escape sequence.
        escaped = name.encode(errors="backslashreplace").decode()
        for key in [escaped, os.path.splitext(escaped)[0]][: 1 + has_image_suffix(name)]:
            index.setdefault(normalize_name(key), []).append(os.path.join(directory, name))
    return index
