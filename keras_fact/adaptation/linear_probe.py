"""Initialization of a pretrained network's new head as a linear probe on the source.

At a learning rate that suits the pretrained layers, a random head hardly moves in a short run. The
features would have to adapt to it, and lose what makes them transfer to other domains.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from sklearn.linear_model import Ridge

from keras_fact.models import features, inference

_MIN_IMAGE_COUNT, _IMAGES_PER_CLASS = 768, 20
# The correct class's mean logit, above the logarithm of the number of classes.
_MARGIN = 1.5


def find_new_head(classifier: keras.Model) -> keras.layers.Dense | None:
    """Return the `Dense` that gives the class scores, if its zero bias shows it is untrained."""
    head, shape = features.find_head(classifier), classifier.output_shape
    if head is None or not (type(head) is keras.layers.Dense and head.trainable and head.use_bias):
        return None
    is_output = head.units > 1 and tuple(shape[1:]) == (head.units,)
    return head if is_output and not head.bias.numpy().any() else None


def initialize_head(classifier: keras.Model, batches: Iterable[Any], batch_size: int) -> None:
    """Fit a new head to the features of the first `(x, y[, w])` batches. Keep a trained one."""
    if (head := find_new_head(classifier)) is None:
        return
    batch_count = math.ceil(max(_MIN_IMAGE_COUNT, _IMAGES_PER_CLASS * head.units) / batch_size)
    images, labels, *weights = map(
        np.concatenate, zip(*itertools.islice(batches, batch_count), strict=True)
    )
    # Training normalizes by the batch. The scope discards the updates of the moving statistics.
    _, rows = inference.predict_with_features(
        classifier, images, lambda _: keras.StatelessScope(), training=True, max_size=batch_size
    )
    one_hot = np.ravel(labels)[:, None] == np.arange(head.units)
    if fitted := fit_ridge_classifier(rows, one_hot, weights[0] if weights else np.ones(len(rows))):
        head.set_weights(fitted)


def fit_ridge_classifier(
    rows: np.ndarray, one_hot: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Return a kernel and a bias with logits of a fixed scale, or `[]` for uninformative `rows`."""
    weights = weights / max(weights.sum(dtype="float64"), 1e-30)
    centered = rows - (mean := weights @ rows)
    alpha = np.mean(weights @ centered**2) + 1e-30
    kernel = Ridge(alpha, fit_intercept=False).fit(centered, one_hot, weights).coef_.T
    correct_logit = weights @ np.sum(one_hot * (centered @ kernel), axis=1)
    if not correct_logit > 1e-3:
        return []
    kernel *= (math.log(one_hot.shape[1]) + _MARGIN) / correct_logit
    return [kernel, -mean @ kernel]
