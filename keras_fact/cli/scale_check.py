"""Stops a command whose `.keras` model was not trained on pixels of 0–255."""

from typing import Any

import keras
import numpy as np

from keras_fact.data import crop_randomly
from keras_fact.data.image_dataset import get_image_dataset
from keras_fact.models import OutputSpec, heads, value_range
from keras_fact.scoring.metrics import predict_probabilities

_ADVICE = (
    "Pass --scale=1/255 if it takes 0 to 1, --scale=1/127.5 --offset=-1 if it takes −1 to 1, or "
    "--scale=1 to keep 0 to 255."
)
_SAMPLE_SIZE, _CROP_SIZE, _CROP_COUNT = 128, 128, 8
# The gap between the two highest log-probabilities of a saturated and of a usable prediction.
_SATURATED_MARGIN, _USABLE_MARGIN = 30, 0.5


def check_pixel_scale(model: keras.Model, spec: OutputSpec, dataset: Any, use_labels: bool) -> None:
    """Raise if `model`'s statistics, or its predictions for `dataset`, contradict 0–255."""
    if spec.is_per_pixel:
        size = [x or _CROP_SIZE for x in model.inputs[0].shape[1:3]]
        dataset = crop_randomly(dataset, size, _CROP_COUNT)
    images, *labels = get_image_dataset(dataset).columns
    rows = np.random.default_rng(0).permutation(len(images))[:_SAMPLE_SIZE]
    pixels = images[rows].astype("float32")
    value_range.check_model_range(model, pixels, _ADVICE)
    if not heads.is_trained(model) or spec.task == "regression":
        return
    raw, scaled = (
        predict_probabilities(model, x, spec).reshape(-1, spec.class_count)
        for x in (pixels, pixels / 255)
    )
    classes = raw.argmax(axis=1)
    scaled_classes = scaled.argmax(axis=1)
    is_saturated = _get_margin(raw) > _SATURATED_MARGIN and _get_margin(scaled) > _USABLE_MARGIN
    is_contradicted = is_saturated and np.ptp(scaled_classes) and np.any(classes != scaled_classes)
    if use_labels and labels:
        wins, losses = (
            np.sum((x == labels[0][rows].ravel()) & (classes != scaled_classes))
            for x in (scaled_classes, classes)
        )
        # McNemar's test, at three standard deviations.
        is_contradicted |= np.ptp(scaled_classes) and wins - losses > 3 * np.sqrt(wins + losses)
    if is_contradicted:
        raise ValueError(
            f"The model seems to be trained on a smaller value range: its predictions are better "
            f"on pixels of 0 to 1 than of 0 to 255. {_ADVICE}"
        )


def _get_margin(probabilities: np.ndarray) -> float:
    second, first = np.log(np.sort(probabilities, axis=1)[:, -2:] + 1e-30).T
    return float(np.median(first - second))
