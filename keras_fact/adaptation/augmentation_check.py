"""Detection, on the labeled source, of augmentations that destroy the label.

A model's accuracy falls under any augmentation that it has not learned, so that shows nothing. A
linear probe that is fitted to the augmented images only fails if the information is gone.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from keras_fact.adaptation.predictor import Predictor
from keras_fact.backend import Tensor
from keras_fact.data.support_set import LabeledImages
from keras_fact.layers import RandomWarpStyle
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.ops import style
from keras_fact.scoring.perturbation import perturb_images

_NO_WARP = {"distortion": 0, "translation": 0, "zoom": 0}
# The attributes that remove each part from an augmenter.
_DISABLED_SETTINGS: dict[str, Mapping[str, object]] = {
    "color": {"filtering": 0, "outlines": 0},
    "contrast": {"contrast": 0},
    "warp": _NO_WARP | {"sigma": (0, 0)},
}
_MIN_IMAGES_PER_CLASS = 10
# Two classes are separable above the first value of `2·AUC − 1`, and inseparable below the second.
_MIN_SEPARABLE, _MAX_INSEPARABLE = 0.9, 0.2


class _RandomFilter(ImageAugmenter):
    """The random convolution of `RandomWarpStyle`, at its full strength on every image."""

    def call(self, images: Tensor, training: bool | None = None) -> Tensor:
        def filter_batch(batch: Tensor) -> Tensor:
            count, *_, channels = batch.shape
            color_matrices = self.draw_normal((count, channels, channels), 1.0)
            kernels, ones = self.draw_normal((count, 3, 3, channels), 1.0), ops.ones(count)
            return style.restyle_images(batch, color_matrices, kernels, ones, ones, 0 * ones)

        return self.apply_channels_last(filter_batch, ops.cast(images, "float32"))


def find_label_destroying_augmentations(
    model: keras.Model, predictor: Predictor, source: LabeledImages
) -> list[str]:
    """Return the parts, of "color", "contrast" and "warp", that make two classes inseparable."""

    def measure(augmenter_class: type[ImageAugmenter], **settings: Any) -> np.ndarray:
        copies = perturb_images(model, source.images, augmenter_class, **settings)
        return compute_separabilities(predictor.predict(model, copies)[1], source.labels)

    features = predictor.predict(model, source.images)[1]
    is_separable = compute_separabilities(features, source.labels) >= _MIN_SEPARABLE
    if not is_separable.any():
        return []
    warped = measure(RandomWarpStyle, filtering=0, contrast=0)
    if np.any(warped[is_separable] < _MAX_INSEPARABLE):
        names = ["warp"]
    else:
        # The model may have memorized the source. Then only warped copies show what it can tell.
        names, is_separable = [], warped >= _MIN_SEPARABLE
    results = {
        "color": measure(_RandomFilter),
        "contrast": measure(RandomWarpStyle, filtering=0, sigma=0, **_NO_WARP),
    }
    return names + [
        name for name, x in results.items() if np.any(x[is_separable] < _MAX_INSEPARABLE)
    ]


def remove_augmentations(
    augmenters: Iterable[keras.layers.Layer | None], names: Iterable[str]
) -> None:
    """Disable the parts `names` in each of `augmenters` that has them."""
    for augmenter in augmenters:
        for name in names:
            for attribute, value in _DISABLED_SETTINGS[name].items():
                if hasattr(augmenter, attribute):
                    setattr(augmenter, attribute, value)


def compute_separabilities(
    features: np.ndarray, labels: np.ndarray, min_count: int = _MIN_IMAGES_PER_CLASS
) -> np.ndarray:
    """Return `2·AUC − 1` for each pair of classes, from a ridge probe's leave-one-out scores.

    Classes with fewer than `min_count` rows are left out.
    """
    classes, counts = np.unique(labels, return_counts=True)
    classes = classes[counts >= min_count]
    if len(classes) < 2:
        return np.empty(0)
    centered = features.astype("float64") - features.mean(axis=0)
    one_hot, alpha = labels[:, None] == classes, np.sum(centered**2) / len(centered) + 1e-30
    # With a `scoring`, the stored results are the leave-one-out predictions.
    ridge = RidgeCV([alpha], fit_intercept=False, scoring="r2", store_cv_results=True)
    scores = ridge.fit(centered, one_hot - one_hot.mean(axis=0)).cv_results_[..., 0]
    separabilities = []
    for first, second in itertools.combinations(range(len(classes)), 2):
        rows = one_hot[:, first] | one_hot[:, second]
        auc = roc_auc_score(one_hot[rows, first], scores[rows, first] - scores[rows, second])
        separabilities.append(2 * auc - 1)
    return np.array(separabilities)
