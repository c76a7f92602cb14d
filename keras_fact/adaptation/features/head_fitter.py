"""Fits a frozen backbone's linear head in closed form, to the source and to pseudo-labels."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.features.discriminant import (
    Head,
    HeadTrainer,
    LabeledRows,
    Moments,
    fit_head,
)
from keras_fact.adaptation.features.extractor import FrozenBackbone, get_head
from keras_fact.adaptation.pseudo_labels import Labeler
from keras_fact.data.image_dataset import ImageDataset
from keras_fact.data.sampling import sample_indexed_images
from keras_fact.data.support_set import LabeledImages
from keras_fact.layers import RandomWarpStyle
from keras_fact.scoring import metrics
from keras_fact.scoring.perturbation import perturb_images

_RESTYLED_IMAGE_COUNT = 1024


def extract_views(
    backbone: FrozenBackbone,
    name: str,
    images: Any,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
) -> list[LabeledRows]:
    """Return the features of all `images`, and of a warped and restyled sample of them."""
    indices = metrics.check_class_indices(labels, backbone.spec.class_count, name)
    class_weights = np.eye(backbone.spec.class_count, dtype="float32")[indices]
    if weights is not None:
        class_weights *= weights.reshape(-1, 1)
    clean = backbone.extract_features(images, name)
    sample, rows = sample_indexed_images(ImageDataset(images), "source", _RESTYLED_IMAGE_COUNT)
    restyle = functools.partial(perturb_images, backbone.model, augmenter_class=RandomWarpStyle)
    restyled = backbone.extract_view(sample, restyle, f"{name}, restyled")
    return [LabeledRows(clean, class_weights), LabeledRows(restyled, class_weights[rows])]


def fit_probe(views: Sequence[LabeledRows]) -> Head:
    """Return the discriminant of the source's `views`."""
    return fit_head(Moments.pool_views(views), views[0].features)


class HeadFitter:
    """Self-trains heads on the target's `features`. `source_views` is empty without the source."""

    def __init__(
        self,
        backbone: FrozenBackbone,
        source_views: Sequence[LabeledRows],
        features: np.ndarray,
        support: LabeledImages | None,
    ) -> None:
        self._backbone, self._support = backbone, support
        self._trainer = HeadTrainer(get_head(backbone.model), source_views, features)

    def fit_to_labels(
        self, start: keras.Model, labeler: Labeler, use_support_set: bool = False
    ) -> tuple[keras.Model, History]:
        """Return a model with a new head. Only a run with the support set continues `start`."""
        if use_support_set and (support := self._support):
            one_hot = np.eye(self._backbone.spec.class_count)[support.labels]
            rows = LabeledRows(self._backbone.extract_features(support.images), one_hot)
            head = self._trainer.train(labeler._replace(bounds=None), get_head(start), rows)
        else:
            head = self._trainer.train(labeler)
        return self._backbone.create_model(head), {}
