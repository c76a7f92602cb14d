"""A two-sample test between the source and the target."""

from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import euclidean_distances

from keras_fact.adaptation.augmentation_check import compute_separabilities
from keras_fact.adaptation.predictor import Predictor
from keras_fact.conversion.convert import convert
from keras_fact.data.sampling import sample_images
from keras_fact.models import OutputSpec

SIGNIFICANCE_LEVEL = 0.05
_SAMPLE_SIZE = 512
_MIN_IMAGE_COUNT = 10
# With fewer independent images in each domain, no permutation test reaches the significance level.
_MIN_GROUP_COUNT = 5
_PERMUTATION_COUNT = 1999
# Block averages hide the noise and the small movements within a burst.
_THUMBNAIL_SIZE = 8
# A cluster of more than this fraction of a sample, and more than this many images, is no burst but
# a mode of the distribution, such as a class or blank frames.
_MAX_BURST_FRACTION = 1 / 8
_MAX_BURST_SIZE = 6


class ShiftResult(NamedTuple):
    p_value: float
    effect_size: float


def detect_shift(
    model: keras.Model, source: Any, target: Any, *, from_logits: bool | None = None, seed: int = 0
) -> ShiftResult:
    """Test whether `target` and `source` come from one distribution.

    It runs permutation tests of the maximum mean discrepancy, on the model's features and on each
    image's brightness, contrast and sharpness, with Bonferroni's correction. A change of class
    proportions is a shift too. A shift need not lower the accuracy: see `estimate_accuracy`.
    A group of near-duplicates, such as a camera's burst, counts as one image.

    Args:
        model: A built Sequential or Functional classifier, or a `Trainer`.
        source: At least 10 images like the model's training images, in any form that `data.pair`
            takes. Up to 512 are sampled. Do not pass the training images themselves, because a
            model responds to those differently.
        target: The new images, likewise.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.
        seed: Fixes the samples and the permutations.

    Returns:
        A `p_value`, which is at least 0.001, and an `effect_size`. That is 0 if a linear probe
        cannot tell the two samples apart, and 1 if it always can.

    Example:

    >>> stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> model = keras.Sequential(stack)
    >>> source, target = np.random.rand(2, 50, 4, 4, 1)
    >>> detect_shift(model, source, 0.5 * target).p_value
    0.001
    """
    samples = {
        role: sample_images(data, role, _SAMPLE_SIZE, seed)
        for role, data in (("source", source), ("target", target))
    }
    rng = np.random.default_rng(seed)
    for role, sample in samples.items():
        if len(sample) < _MIN_IMAGE_COUNT or sample.shape[1:] != samples["source"].shape[1:]:
            raise ValueError(
                f"`detect_shift` needs at least {_MIN_IMAGE_COUNT} images of one shape in each "
                f"domain. Received: {role} of shape {sample.shape}"
            )
        samples[role] = sample[select_distinct_images(sample, rng)]
        if len(samples[role]) < _MIN_GROUP_COUNT:
            raise ValueError(
                f"`detect_shift` needs at least {_MIN_GROUP_COUNT} groups of near-duplicates in "
                f"each domain. Received: {role} with {len(sample)} images in "
                f"{len(samples[role])} groups. Add images of other scenes."
            )
    predictor = Predictor(OutputSpec.from_model(model, from_logits))
    images = np.concatenate(list(samples.values()))
    is_target = np.arange(len(images)) >= len(samples["source"])
    descriptors = predictor.predict(convert(model, layers=[]), images)[1], describe_pixels(images)
    return compare_samples(descriptors, is_target, rng)


def select_distinct_images(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of one random image from each group of near-duplicates.

    Two images are near-duplicates if their distance is under half of that from either to its
    k-th nearest neighbor, where k is the size of the largest burst.
    """
    for axis, length in enumerate(images.shape[1:], 1):
        starts = np.linspace(0, length, min(length, _THUMBNAIL_SIZE), endpoint=False, dtype=int)
        images = np.add.reduceat(images, starts, axis, "float32")
    order = rng.permutation(len(images))
    distances = squareform(pdist(images[order].reshape(len(order), -1)))
    neighbor_rank = max(int(_MAX_BURST_FRACTION * len(order)), _MAX_BURST_SIZE)
    radii = np.sort(distances, axis=1)[:, neighbor_rank] / 2
    has_earlier_duplicate = np.tril(distances < np.minimum.outer(radii, radii), -1).any(axis=1)
    return np.sort(order[~has_earlier_duplicate])


def describe_pixels(images: np.ndarray) -> np.ndarray:
    """Return each image's mean, deviation and mean gradient by channel, standardized."""

    def describe(image: np.ndarray) -> np.ndarray:
        rows = image.reshape(-1, image.shape[-1] if image.ndim > 2 else 1).astype("float64")
        return np.concatenate(
            [rows.mean(0), rows.std(0), np.abs(np.gradient(rows, axis=0)).mean(0)]
        )

    values = np.stack(list(map(describe, images)))
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)


def compare_samples(
    descriptors: tuple[np.ndarray, ...], is_target: np.ndarray, rng: np.random.Generator
) -> ShiftResult:
    """Return the test's result, from several `(images, width)` descriptions of the same images."""
    p_value = len(descriptors) * min(_test_mean_discrepancy(x, is_target, rng) for x in descriptors)
    effect_size = max(float(compute_separabilities(x, is_target, 1)[0]) for x in descriptors)
    return ShiftResult(min(p_value, 1.0), max(effect_size, 0.0))


def _test_mean_discrepancy(
    rows: np.ndarray, is_target: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the p-value of the squared MMD, under a Gaussian kernel of the mean distance."""
    distances = euclidean_distances(rows.astype("float64"), squared=True)
    # The median would be 0 if most images are blank.
    kernel = np.exp(-distances / (distances.mean() + 1e-30))
    signs = np.where(is_target, 1 / is_target.sum(), -1 / (~is_target).sum())
    signs = np.vstack([signs, rng.permuted(np.tile(signs, (_PERMUTATION_COUNT, 1)), axis=1)])
    discrepancies = np.sum(signs @ kernel * signs, axis=1)
    return float(np.mean(discrepancies >= discrepancies[0] - 1e-12))
