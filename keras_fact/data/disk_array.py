"""An array of images on disk, with random access in constant memory."""

import math
import shutil
import tempfile
import threading
import weakref

import numpy as np


class DiskArray:
    """An appendable array in a temporary file, which is deleted when the array is collected.

    Args:
        name: What the images are, for error messages.
        image_shape: The shape of each image.
        dtype: Their dtype.
    """

    def __init__(self, name: str, image_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = (0, *image_shape)
        self.dtype = dtype
        self._name = name
        self._image_bytes = math.prod(image_shape) * dtype.itemsize
        self._max_bytes = shutil.disk_usage(tempfile.gettempdir()).free // 2
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def check_free_space(self, image_count: int) -> None:
        """Raise unless the disk has space for `image_count` images in total."""
        if (byte_count := image_count * self._image_bytes) > self._max_bytes:
            raise ValueError(
                f"Storing {self._name} needs over {byte_count / 1e9:.1f} GB, more than half the "
                f"free space in {tempfile.gettempdir()}. Set TMPDIR to a larger disk, use smaller "
                "uint8 images, or batch the data yourself."
            )

    def extend(self, images: np.ndarray) -> None:
        self.check_free_space(len(self) + len(images))
        with self._lock:
            self._file.seek(len(self) * self._image_bytes)
            self._file.write(np.ascontiguousarray(images, self.dtype).data)
            self.shape = (len(self) + len(images), *self.shape[1:])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        indices = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        images = np.empty((len(indices), math.prod(self.shape[1:])), self.dtype)
        # A memory map would count every page that it has read as the process's own memory.
        with self._lock:
            for index, image in zip(indices, images, strict=True):
                self._file.seek(index * self._image_bytes)
                self._file.readinto(image.data)
        return images.reshape(-1, *self.shape[1:])
