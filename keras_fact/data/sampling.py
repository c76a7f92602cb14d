"""A uniform sample of images, in memory that does not grow with their number."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_fact.data import inputs
from keras_fact.models import PreprocessingSpec, infer_rescaling

SampleSize = int | Callable[[tuple[int, ...]], int]

# The images to read from a stream that is or may be infinite. Any other is read to its end.
_MAX_STREAMED_COUNTS = {inputs.INFINITE_CARDINALITY: 100_000, inputs.UNKNOWN_CARDINALITY: 2_000_000}


def sample_images(data: Any, role: str, count: SampleSize, seed: int = 0) -> np.ndarray:
    """Return the images of `sample_indexed_images`."""
    return sample_indexed_images(data, role, count, seed)[0]


def sample_indexed_images(
    data: Any, role: str, count: SampleSize, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` images, or all if there are fewer, in random order, with their row indices.

    Args:
        data: One domain or a list.
        role: What the images are, for error messages.
        count: The sample size, or a function from the image shape to it.
        seed: Fixes the sample.
    """
    rng = np.random.default_rng(seed)
    # Reservoir sampling: each image gets a random key, and those with the lowest keys are kept.
    reservoir: list[tuple[float, np.ndarray, int]] = []
    first_index = 0
    for name, domain in inputs.list_domains(data, role).items():
        cardinality = inputs.get_cardinality(domain) if inputs.is_stream(domain) else 0
        remaining_count = _MAX_STREAMED_COUNTS.get(cardinality, np.inf)
        for (images,) in inputs.iterate_chunks(domain, name, labeled=False):
            if reservoir and images.shape[1:] != reservoir[0][1].shape:
                raise inputs.create_shape_error(f"the {role}")
            size = count(images.shape[1:]) if callable(count) else count
            keys = rng.random(len(images))
            rows = np.argsort(keys)[:size]
            rows = rows[keys[rows] < (reservoir[-1][0] if len(reservoir) == size else 1)]
            reservoir += zip(
                keys[rows], map(np.copy, images[rows]), first_index + rows, strict=True
            )
            first_index += len(images)
            reservoir = sorted(reservoir, key=lambda item: item[0])[:size]
            if (remaining_count := remaining_count - len(images)) <= 0:
                warnings.warn(
                    f"Only the first {_MAX_STREAMED_COUNTS[cardinality]:,} images of {name} were "
                    "sampled, because its length is infinite or unknown. Pass a finite dataset.",
                    stacklevel=3,
                )
                break
    sample = np.stack([image for _, image, _ in reservoir])
    if not np.isfinite(sample).all():
        raise ValueError(f"The {role} holds NaN or infinite pixels. Fix the input pipeline.")
    return sample, np.array([index for *_, index in reservoir])


def iterate_images(data: Any, role: str) -> Iterator[Any]:
    """Yield all images of one domain or a list, in chunks that are arrays or `DiskArray`s."""
    for name, domain in inputs.list_domains(data, role).items():
        yield from (images for (images,) in inputs.iterate_chunks(domain, name, labeled=False))


def take_evenly(images: Any, count: int = 32) -> np.ndarray:
    """Return up to `count` evenly spaced rows of an array-like."""
    return np.asarray(images[:: len(images) // count + 1])


def infer_preprocessing(data: Any, sample: np.ndarray) -> PreprocessingSpec:
    """Return how the images of `data` were produced, from its reader and the range of `sample`."""
    spec = PreprocessingSpec()
    for domain in data if isinstance(data, list) else [data]:
        if hasattr(domain, "file_paths"):  # From `keras.utils.image_dataset_from_directory`.
            spec = PreprocessingSpec(sample.shape[1:3], antialias=False)
        spec = spec.merge(getattr(domain, "preprocessing", spec))
    return dataclasses.replace(spec, rescaling=infer_rescaling(sample))
