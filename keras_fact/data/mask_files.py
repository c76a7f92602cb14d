"""Directories of images beside masks of the same names."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_fact import validation
from keras_fact.data import image_files, mask_encodings, readers
from keras_fact.data.classes import normalize_name
from keras_fact.data.directories import list_images
from keras_fact.data.mask_encodings import MaskContents, read_mask
from keras_fact.data.masks import IGNORED_LABEL
from keras_fact.models import PreprocessingSpec

_MAX_REPORTED_ERRORS = 10


def from_mask_folders(
    paths: readers.Paths,
    image_size: readers.ImageSize | None = None,
    *,
    channels: int = 3,
    class_names: Any = None,
    labelled: bool = True,
    bit_depth: int | None = None,
) -> Any:
    """Read directories for segmentation, one for each domain. Every file is checked now.

    Each holds `images/NAME.*` and `masks/NAME.png`, or only images. A mask's gray value or palette
    index is its class, and 255 is ignored. If all masks have only 0 and 255, those are two classes,
    unless `class_names` has more. Masks that disagree on this, or on their palette, are refused.

    Args:
        paths: One directory, or a list.
        image_size: `(height, width)`, or one number for both. By default, images keep their sizes.
        channels: As for `from_folders`, like `bit_depth`.
        class_names: The name of each index. By default, the numbers up to the highest in any mask.
        labelled: With `False`, masks are not read.

    Returns:
        A `PyDataset` with the attribute `class_names`, or for a list of paths a list of them. Each
        batch is one uint8 image, with any mask as int32, in which ignored pixels are −1.

    Example:

    >>> images, masks = from_mask_folders("scans")[0]
    >>> images.shape, masks.shape
    ((1, 8, 12, 3), (1, 8, 12))
    """
    spec = readers.create_spec(image_size or 1, channels, "squash", bit_depth)
    spec = spec if image_size else dataclasses.replace(spec, image_size=None)
    datasets = {
        path: MaskDataset(Path(path).expanduser(), spec, channels, labelled)
        for path in readers.to_path_list(paths)
    }
    masks = {file: mask for x in datasets.values() for file, mask in x.mask_contents.items()}
    mask_encodings.check_palettes(masks)
    highest = {file: max({1, *mask.values} - {255}) for file, mask in masks.items()}
    class_count = max(highest.values(), default=-1) + 1
    names = validation.check_class_names(class_names) or list(map(str, range(class_count)))
    if class_count > len(names):
        raise ValueError(
            f"{max(highest, key=highest.__getitem__)} has the index {class_count - 1}, but there "
            f"are only {len(names)} classes. Number them from 0, and mark other pixels with 255."
        )
    label_of_255 = mask_encodings.infer_label_of_255(
        masks, 0 if class_names is None else len(names)
    )
    for dataset in datasets.values():
        dataset.class_names, dataset.label_of_255 = names, label_of_255
    return readers.pack_like(paths, datasets)


def find_subdirectory(path: Path, name: str) -> Path | None:
    """Return the subdirectory of `path` that is called `name`, in any letter case."""
    children = path.iterdir() if path.is_dir() else ()
    return next((x for x in children if x.name.casefold() == name and x.is_dir()), None)


def has_mask_layout(path: Path) -> bool:
    return all(find_subdirectory(path, name) for name in ("images", "masks"))


class MaskDataset(keras.utils.PyDataset):
    """One domain of `from_mask_folders`. It holds only the paths, and decodes on each access."""

    def __init__(self, path: Path, spec: PreprocessingSpec, channels: int, labeled: bool) -> None:
        super().__init__()
        image_directory = find_subdirectory(path, "images") or path
        mask_directory = find_subdirectory(path, "masks")
        if mask_directory and image_directory == path:
            raise ValueError(f"{path} has masks/ but no images/. Move the images there.")
        self.image_paths = list_images(image_directory)
        self._mask_paths: list[str] = []
        if mask_directory and labeled:
            self._mask_paths = _match_masks(self.image_paths, image_directory, mask_directory)
        self._decoder = image_files.ImageDecoder(self.image_paths, spec, channels)
        self.mask_contents = self._check_files(path)
        self.label_of_255 = IGNORED_LABEL
        self.class_names: list[str] = []
        self.preprocessing = self._decoder.applied_spec

    def __len__(self) -> int:
        return len(self.image_paths)

    def __getitem__(self, index: int) -> Any:
        image = self._decoder.decode_file(self.image_paths[index])[None]
        if not self._mask_paths:
            return image
        mask = resize_mask(read_mask(self._mask_paths[index])[0], image.shape[1:3])
        return image, np.where(mask == 255, self.label_of_255, mask)[None]

    def _check_files(self, path: Path) -> dict[str, MaskContents]:
        """Raise with the files that cannot be used. Return the contents of each mask file."""
        contents, errors = {}, []
        for index, image_path in enumerate(self.image_paths):
            file = image_path
            try:
                size = self._decoder.read_size(file)
                if self._mask_paths:
                    mask, palette = read_mask(file := self._mask_paths[index])
                    if mask.shape != size:
                        raise ValueError(
                            f"it is {mask.shape[1]}×{mask.shape[0]}, but its image is "
                            f"{size[1]}×{size[0]}. Save both at one size."
                        )
                    values = np.flatnonzero(np.bincount(mask.ravel()))
                    contents[file] = MaskContents(set(values.tolist()), palette)
            except Exception as error:  # Damaged files raise many exception types.
                errors.append(f"  {file}: {error}")
            if len(errors) == _MAX_REPORTED_ERRORS:
                break
        if errors:
            raise ValueError(f"Some files of {path} cannot be used:\n" + "\n".join(errors))
        return contents


def resize_mask(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return `mask` at `(height, width)`, from its nearest pixels."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, size, strict=False)
    )
    return mask[rows[:, None], columns]


def _match_masks(images: Sequence[str], image_directory: Path, mask_directory: Path) -> list[str]:
    def index_files(files: Sequence[str], root: Path) -> dict[str, str]:
        index: dict[str, str] = {}
        for file in files:
            name = normalize_name(os.path.splitext(os.path.relpath(file, root))[0])
            if index.setdefault(name, file) != file:
                raise ValueError(f"{index[name]} and {file} have one name. Rename or remove one.")
        return index

    names = index_files(images, image_directory)
    masks = index_files(list_images(mask_directory), mask_directory)
    if missing := [f"  {file}" for name, file in names.items() if name not in masks]:
        raise ValueError(
            f"{len(missing)} images have no mask of the same name in {mask_directory}. Add the "
            "masks, or remove the images:\n" + "\n".join(missing[:_MAX_REPORTED_ERRORS])
        )
    return [masks[name] for name in names]
