"""Fits a frozen backbone's linear head in closed form: to the source, labels and pseudo-labels."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.features.discriminant import (
    DomainAligner,
    Head,
    HeadTrainer,
    LabeledRows,
    Moments,
    fit_head,
)
from keras_fact.adaptation.features.extractor import FrozenBackbone, get_head
from keras_fact.adaptation.pseudo_labels import Labeler, create_free_labeler
from keras_fact.data.image_dataset import ImageDataset
from keras_fact.data.sampling import sample_indexed_images
from keras_fact.data.support_set import LabeledImages
from keras_fact.layers import FourierAmplitudeMix, RandomWarpStyle
from keras_fact.scoring import metrics
from keras_fact.scoring.perturbation import perturb_images

# Each image of an augmented view costs a pass of the backbone.
_VIEW_IMAGES_PER_CLASS, _VIEW_SIZE_LIMITS = 32, (256, 1024)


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
    sample, rows = sample_indexed_images(ImageDataset(images), "source", _get_view_size(backbone))
    restyle = functools.partial(perturb_images, backbone.model, augmenter_class=RandomWarpStyle)
    restyled = backbone.extract_view(sample, restyle, f"{name}, restyled")
    return [LabeledRows(clean, class_weights), LabeledRows(restyled, class_weights[rows])]


def fit_probe(views: Sequence[LabeledRows]) -> Head:
    """Return the discriminant of the source's `views`."""
    return fit_head(Moments.pool_views(views), views[0].features)


def _get_view_size(backbone: FrozenBackbone) -> int:
    return int(np.clip(_VIEW_IMAGES_PER_CLASS * backbone.spec.class_count, *_VIEW_SIZE_LIMITS))


class HeadFitter:
    """Fits heads for a sample of the target.

    Args:
        backbone: The feature extractor, whose model has the user's head.
        source_views: The source's features. Without any, that head's own labels take their role.
        source_sample: Some of the source's images, if there is a source.
        images: The sample of the target.
        class_prior: The target's class proportions, if they are given.
    """

    def __init__(
        self,
        backbone: FrozenBackbone,
        source_views: Sequence[LabeledRows],
        source_sample: LabeledImages | None,
        images: np.ndarray,
        class_prior: np.ndarray | None,
    ) -> None:
        self._backbone, features = backbone, backbone.extract_features(images, "the target")
        self._trainer = HeadTrainer(head := get_head(backbone.model), source_views, features)
        one_hot = np.eye(backbone.spec.class_count)
        if source_sample:
            rows, labels = (x[: _get_view_size(backbone)] for x in source_sample[:2])
            mixed = perturb_images(backbone.model, rows, FourierAmplitudeMix, images, factor=(1, 1))
            mixed = backbone.extract_features(mixed, "the source, with the target's amplitudes")
            views = [*source_views, LabeledRows(mixed, one_hot[labels.astype(int)])]
        else:
            views = [LabeledRows(features, one_hot[head.compute_logits(features).argmax(axis=1)])]
        self._aligner = DomainAligner(views, features, class_prior)

    def fit_to_labels(self, start: keras.Model, labeler: Labeler) -> tuple[keras.Model, History]:
        """Return a model with a self-trained head, which does not depend on `start`."""
        return self._backbone.create_model(self._trainer.train(labeler)), {}

    def fit_per_domain(
        self, labeled: LabeledImages | None = None, has_consensus: bool = False
    ) -> keras.Model:
        """Return a model whose head standardizes each domain, and learns any soft labels.

        With `has_consensus`, that head is then self-trained.
        """
        rows = labeled and LabeledRows(self._backbone.extract_features(labeled[0]), labeled[1])
        head = self._aligner.fit(rows)
        if has_consensus:
            head = self._trainer.train(create_free_labeler(is_frozen=True), head, rows)
        return self._backbone.create_model(head)
