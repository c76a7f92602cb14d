"""A two-sample test between the source and the target."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_fact.adaptation.augmentation_check import compute_separabilities
from keras_fact.adaptation.predictor import Predictor
from keras_fact.conversion.convert import convert
from keras_fact.data.sampling import sample_images
from keras_fact.models import OutputSpec

SIGNIFICANCE_LEVEL = 0.05
_SAMPLE_SIZE, _MIN_IMAGE_COUNT, _PERMUTATION_COUNT = 512, 10, 1999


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
    for role, sample in samples.items():
        if len(sample) < _MIN_IMAGE_COUNT or sample.shape[1:] != samples["source"].shape[1:]:
            raise ValueError(
                f"`detect_shift` needs at least {_MIN_IMAGE_COUNT} images of one shape in each "
                f"domain. Received: {role} of shape {sample.shape}"
            )
    predictor = Predictor(convert(model, layers=[]), OutputSpec.from_model(model, from_logits))
    images = np.concatenate(list(samples.values()))
    is_target = np.arange(len(images)) >= len(samples["source"])
    descriptors = predictor.predict(images)[1], describe_pixels(images)
    return compare_samples(descriptors, is_target, np.random.default_rng(seed))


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
    effect_size = max(compute_separabilities(x, is_target).item() for x in descriptors)
    return ShiftResult(min(p_value, 1.0), max(effect_size, 0.0))


def _test_mean_discrepancy(
    rows: np.ndarray, is_target: np.ndarray, rng: np.random.Generator
) -> float:
    """Return the p-value of the squared MMD, under a Gaussian kernel of the median distance."""
    centered = rows.astype("float64") - rows.mean(axis=0)
    norms = np.sum(centered**2, axis=1)
    distances = np.maximum(norms[:, None] + norms - 2 * centered @ centered.T, 0)
    kernel = np.exp(-distances / (np.median(distances) + 1e-30))
    signs = np.where(is_target, 1 / is_target.sum(), -1 / (~is_target).sum())
    signs = np.vstack([signs, rng.permuted(np.tile(signs, (_PERMUTATION_COUNT, 1)), axis=1)])
    discrepancies = np.sum(signs @ kernel * signs, axis=1)
    return float(np.mean(discrepancies >= discrepancies[0] - 1e-12))
