"""Callbacks for `fit`."""

from typing import Any

import keras
import numpy as np

from keras_fact import validation
from keras_fact.data.sampling import sample_images
from keras_fact.models import OutputSpec
from keras_fact.scoring import metrics, validators
from keras_fact.scoring.perturbation import perturb_images

__all__ = ["TargetMonitor"]


class TargetMonitor(keras.callbacks.Callback):
    """Logs three label-free scores of the target after each epoch, each from 0 to 1.

    - `target_score`: the normalized mutual information between the predictions for an image and
      for a warped copy. It is high if they are confident, stable and use all classes.
    - `target_balance`: the normalized entropy of the predicted class proportions.
    - `target_agreement`: the fraction of images whose copy gets the same class.

    Select on `target_score`, with `mode="max"`. Under plain `fit`, list the monitor before the
    callbacks that read its logs.

    Args:
        images: Target images of shape `(count, height, width, channels)`, in any form that
            `data.pair` takes. Labels are ignored.
        count: How many of them to sample, once, and score each time.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.

    Example:

    >>> monitor = TargetMonitor(np.random.rand(100, 8, 8, 3))
    >>> stop = keras.callbacks.EarlyStopping("target_score", patience=3, mode="max")
    """

    def __init__(self, images: Any, *, count: int = 1024, from_logits: bool | None = None) -> None:
        super().__init__()
        self.from_logits = from_logits
        self.images = sample_images(
            images, "target", validation.check_positive_integer("count", count)
        )
        self._augmented: np.ndarray | None = None
        if self.images.ndim != 4:
            raise ValueError(
                "`TargetMonitor` needs images with a channel axis. Add one to gray images with "
                f"`x[..., None]`. Received: images of shape {self.images.shape[1:]}"
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self.score_model(self.model))

    def score_model(self, model: keras.Model) -> dict[str, float]:
        """Return the three scores of `model`."""
        shape = (None, *self.images.shape[1:])
        spec = OutputSpec.from_model(model, self.from_logits, image_shape=shape)
        spec.check_classification("`TargetMonitor`")
        if self._augmented is None:
            self._augmented = perturb_images(model, self.images)
        views = self.images, self._augmented
        return validators.compute_target_scores(
            *(metrics.predict_probabilities(model, view, spec) for view in views)
        )
