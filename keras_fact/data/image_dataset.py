"""The typed record behind each dataset that a reader returns."""

import dataclasses
from typing import Any

import numpy as np

from keras_fact.backend import tf_data
from keras_fact.data.disk_array import DiskArray
from keras_fact.models import PreprocessingSpec

Column = np.ndarray | DiskArray


@dataclasses.dataclass(eq=False, repr=False)
class ImageDataset:
    """One domain's decoded images, with random access: a sequence of images or of tuples.

    Attributes:
        images: Images of one shape. Index them with a slice or an array of rows.
        labels: Each image's class index, value or mask. `None` if the domain is unlabeled.
        weights: Each label's weight, if there are any.
        class_names: The name of each class index.
        preprocessing: How the images were produced from their files.
        image_paths: Each image's file, if it has one.
    """

    images: Column
    labels: Column | None = None
    weights: np.ndarray | None = None
    class_names: list[str] = dataclasses.field(default_factory=list)
    preprocessing: PreprocessingSpec = dataclasses.field(default_factory=PreprocessingSpec)
    image_paths: list[str] = dataclasses.field(default_factory=list)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The images, and then any labels and weights."""
        return tuple(x for x in (self.images, self.labels, self.weights) if x is not None)

    def get_labels(self) -> np.ndarray:
        """Return all labels of a labeled domain, in memory."""
        return self.columns[1][:]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        row = np.array([range(len(self))[index]])
        image, *others = (column[row][0] for column in self.columns)
        return (image, *others) if others else image

    def to_tf_data(self) -> Any:
        """Return an unbatched `tf.data.Dataset` of the rows or, without TensorFlow, `self`."""
        if not tf_data.IS_AVAILABLE:
            return self
        dataset = tf_data.from_columns(self.columns)
        dataset.image_dataset = self
        # The attributes that the manual shows.
        dataset.class_names, dataset.preprocessing = self.class_names, self.preprocessing
        return dataset


def find_image_dataset(data: Any) -> ImageDataset | None:
    """Return the record behind a reader's result, or `None` for any other data."""
    dataset = getattr(data, "image_dataset", data)
    return dataset if isinstance(dataset, ImageDataset) else None


def get_image_dataset(data: Any) -> ImageDataset:
    """Return the record behind a reader's result."""
    if (dataset := find_image_dataset(data)) is None:
        raise TypeError(f"Expected the unchanged result of a reader. Received: {type(data)}")
    return dataset
