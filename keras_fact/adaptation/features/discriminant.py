"""Linear discriminant analysis of labeled and pseudo-labeled features, in NumPy."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from keras_fact.adaptation.pseudo_labels import Labeler
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.selection import Assumption

# How far the covariance is shrunk to a multiple of the identity. The source's own covariance
# describes a target less well than one that includes the target.
_SOURCE_SHRINKAGE, _SHRINKAGE = 0.7, 0.5
# The mean of the largest centered logit, above the logarithm of the number of classes.
_MARGIN = 4
# The weight of the target's pseudo-labels, against 1 for the source.
_TARGET_WEIGHT = 4
_ROUND_COUNT = 8
# A weak prior lets an absent class vanish. A full one lets a frequent class absorb a rare one.
_PRIOR_EXPONENT, _PRIOR_FLOOR = 0.15, 0.01
# The number of pseudo-labeled images that a labeled target image counts as.
_SUPPORT_WEIGHT = 5
# The number of labeled target images that together count as much as the source.
_SOURCE_IMAGE_COUNT = 25
# The number of labeled target images that the label-free class prior counts as.
_PRIOR_IMAGE_COUNT = 10
_PRIOR_ROUND_COUNT = 5
# How far each feature's variance in a domain is shrunk to the mean of all features.
_VARIANCE_SHRINKAGE = 0.5
_EPSILON = 1e-12


class Head(NamedTuple):
    """The weights of a `Dense` layer that gives logits."""

    kernel: np.ndarray
    bias: np.ndarray

    def compute_logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.kernel + self.bias

    def compute_probabilities(self, rows: np.ndarray) -> np.ndarray:
        return softmax(self.compute_logits(rows).astype("float64"), axis=1)

    def normalize(self, rows: np.ndarray) -> "Head":
        """Return a head with the same predictions, and with logits of a fixed scale on `rows`."""
        kernel, bias = (x - x.mean(axis=-1, keepdims=True) for x in self)
        scale = Head(kernel, bias).compute_logits(rows).max(axis=1).mean()
        factor = (_MARGIN + math.log(len(bias))) / scale if scale > _EPSILON else 0
        return Head(factor * kernel, factor * bias)


class LabeledRows(NamedTuple):
    """`(rows, width)` features, and each row's `(rows, classes)` weight for each class."""

    features: np.ndarray
    class_weights: np.ndarray


class Moments(NamedTuple):
    """Weighted sums over rows: of 1 and of `x` for each class, and of `x·xᵀ`."""

    counts: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @classmethod
    def from_rows(cls, features: np.ndarray, class_weights: np.ndarray) -> Self:
        x = features.astype("float64")
        products = (x * class_weights.sum(axis=1, keepdims=True)).T @ x
        return cls(class_weights.sum(axis=0), class_weights.T @ x, products)

    @classmethod
    def pool_views(cls, views: Sequence[LabeledRows]) -> Self:
        """Return moments of total weight 1, in which each class counts equally in each view."""
        parts = [
            cls.from_rows(x, weights / (weights.sum(axis=0) + _EPSILON)) for x, weights in views
        ]
        total = sum(part.counts.sum() for part in parts)
        return cls(*(np.sum(values, axis=0) / total for values in zip(*parts, strict=True)))

    def add(self, other: "Moments", weight: float) -> "Moments":
        return Moments(*(a + weight * b for a, b in zip(self, other, strict=True)))

    def standardize(self, prior: np.ndarray) -> "Moments":
        """Return these moments for features that are standardized under the class `prior`."""
        total, prior = self.counts.sum(), (prior + _EPSILON) * (self.counts > _EPSILON)
        means = self.sums / (self.counts[:, None] + _EPSILON)
        mean = np.average(means, axis=0, weights=prior)
        within_classes = (np.diag(self.products) - self.counts @ means**2) / total
        scale = _compute_scale(within_classes + np.average((means - mean) ** 2, 0, prior))
        cross = np.outer(self.sums.sum(axis=0) - total * mean / 2, mean)
        products = (self.products - cross - cross.T) / np.outer(scale, scale)
        return Moments(self.counts, (self.sums - np.outer(self.counts, mean)) / scale, products)


def _compute_scale(variances: np.ndarray) -> np.ndarray:
    shrunk = variances + _VARIANCE_SHRINKAGE * (variances.mean() - variances)
    return np.sqrt(np.maximum(shrunk, 0) + _EPSILON)


def fit_head(moments: Moments, rows: np.ndarray, shrinkage: float = _SOURCE_SHRINKAGE) -> Head:
    """Return the discriminant for equally likely classes, normalized on `rows`.

    A class without weight is never predicted.
    """
    is_present = moments.counts > _EPSILON
    counts, sums = moments.counts[is_present], moments.sums[is_present]
    means = sums / counts[:, None]
    covariance = (moments.products - sums.T @ means) / counts.sum()
    variance = np.mean(np.diag(covariance)) + _EPSILON * (1 + np.mean(means**2))
    covariance = (1 - shrinkage) * covariance + shrinkage * variance * np.eye(len(covariance))
    kernel = np.linalg.solve(covariance, means.T)
    present = Head(kernel, -np.sum(means.T * kernel, axis=0) / 2).normalize(rows)
    head = Head(np.zeros((len(kernel), len(is_present))), np.full(len(is_present), -10.0 * _MARGIN))
    head.kernel[:, is_present], head.bias[is_present] = present
    return head


class DomainAligner:
    """Fits heads to features that are standardized in each view, and in the target's `features`.

    This is whitening per domain with groups of one. A view's statistics are taken at the target's
    class prior, so that a change of that prior is not mistaken for one of style. Without a
    `prior`, each fit's predictions estimate it for the next, starting at that of the first view.
    """

    def __init__(
        self, views: Sequence[LabeledRows], features: np.ndarray, prior: np.ndarray | None = None
    ) -> None:
        self._views, counts = [Moments.pool_views([x]) for x in views], views[0][1].sum(axis=0)
        self._prior = counts / counts.sum() if prior is None else prior
        self._mean = features.mean(axis=0, dtype="float64")
        self._scale = _compute_scale(features.var(axis=0, dtype="float64"))
        self._rows = (features - self._mean) / self._scale
        for _ in range(_PRIOR_ROUND_COUNT if prior is None else 0):
            classes = self.fit().compute_logits(features).argmax(axis=1)
            self._prior = np.bincount(classes, minlength=len(counts)) / len(classes)

    def fit(self, support: LabeledRows | None = None) -> Head:
        """Return a head for the target's own features, which also learns any `support`."""
        prior, parts = _PRIOR_IMAGE_COUNT * self._prior, []
        if support:
            prior = prior + support.class_weights.sum(axis=0)
            rows = support._replace(features=(support.features - self._mean) / self._scale)
            parts = [(Moments.pool_views([rows]), len(rows.features) / _SOURCE_IMAGE_COUNT)]
        parts += [(view.standardize(prior), 1 / len(self._views)) for view in self._views]
        moments = Moments(*(np.sum([w * x[i] for x, w in parts], axis=0) for i in range(3)))
        kernel, bias = fit_head(moments, self._rows)
        return Head(kernel / self._scale[:, None], bias - (self._mean / self._scale) @ kernel)


class HeadTrainer:
    """Self-trains a head on the target's `features`, together with the source's views.

    Without `source_views`, the labels of `baseline` take their role, and keep errors from
    accumulating.
    """

    def __init__(
        self, baseline: Head, source_views: Sequence[LabeledRows], features: np.ndarray
    ) -> None:
        self._features, self.neighbors = features.astype("float64"), find_neighbors(features)
        if source_views:
            self._anchor = Moments.pool_views(source_views)
            self._start = fit_head(self._anchor, features)
        else:
            self._start = baseline.normalize(features)
            labels = np.eye(len(baseline.bias))[self._start.compute_logits(features).argmax(axis=1)]
            self._anchor = Moments.from_rows(features, labels / len(features))

    def train(
        self, labeler: Labeler, start: Head | None = None, support: LabeledRows | None = None
    ) -> Head:
        """Return the result of rounds that each label the target with the last head, and refit."""
        x, anchor, head = self._features, self._anchor, start or self._start
        row_weight, products = _TARGET_WEIGHT / len(x), x.T @ x
        if support:
            anchor = anchor.add(Moments.from_rows(*support), _SUPPORT_WEIGHT * row_weight)
        for index in range(_ROUND_COUNT):
            probabilities = head.compute_probabilities(x)
            labels = labeler.create_labels(probabilities, self.neighbors, index / _ROUND_COUNT)
            labels = labels / labels.sum(axis=1, keepdims=True, dtype="float64")
            target = Moments(labels.sum(axis=0), labels.T @ x, products)
            kernel, bias = fit_head(anchor.add(target, row_weight), x, _SHRINKAGE)
            if labeler.assumption != Assumption.UNIFORM_PRIOR:
                prior = labels.mean(axis=0) + _PRIOR_FLOOR / len(bias)
                bias = bias + _PRIOR_EXPONENT * np.log(prior)
            head = Head(kernel, bias)
        return head
