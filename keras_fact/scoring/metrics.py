"""The accuracy of a finished model on labeled images."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_fact.backend import to_numpy
from keras_fact.data import inputs
from keras_fact.models import OutputSpec, get_metadata, predict_outputs

# Returns `model.predict(images)`, by any means.
PredictFunction = Callable[[keras.Model, Any], np.ndarray]


class Score(NamedTuple):
    """Accuracy from 0 to 1, mean cross-entropy, and the counts of each class."""

    accuracy: float
    loss: float
    image_counts: np.ndarray
    correct_counts: np.ndarray


def predict_probabilities(model: keras.Model, images: Any, spec: OutputSpec) -> np.ndarray:
    """Return `(images, classes)`, with the target's statistics."""
    return to_numpy(spec.to_probabilities(predict_outputs(model, images)))


def score_model(
    model: keras.Model,
    data: Any,
    from_logits: bool | None = None,
    class_names: Sequence[str] | None = None,
    excluded_images: Any = (),
    predict: PredictFunction = predict_outputs,
) -> Score:
    """Score `model` on anything that `data.pool` takes, except for copies of `excluded_images`.

    `class_names` default to the model's.
    """
    spec = OutputSpec.from_model(model, from_logits)
    class_names = class_names or get_metadata(model).class_names
    counts, loss = np.zeros((2, spec.class_count), int), 0.0
    for name, domain in inputs.list_domains(data, "test set", labeled=True).items():
        for images, labels, *_ in inputs.iterate_chunks(
            domain, name, True, class_names, sparse=True
        ):
            labels = check_class_indices(labels, spec.class_count, name)
            p = to_numpy(spec.to_probabilities(predict(model, images)))
            if len(excluded_images):
                is_scored = ~find_copies(images, excluded_images)
                p, labels = p[is_scored], labels[is_scored]
            loss -= np.log(np.maximum(p[np.arange(len(p)), labels], 1e-30)).sum()
            correct = labels[p.argmax(axis=1) == labels]
            counts += [np.bincount(x, minlength=spec.class_count) for x in (labels, correct)]
    image_count = max(counts[0].sum(), 1)
    return Score(float(counts[1].sum() / image_count), float(loss / image_count), *counts)


def check_class_indices(labels: np.ndarray, class_count: int, name: str) -> np.ndarray:
    """Return the `labels` of the domain `name` as a vector of integers."""
    if not 0 <= labels.min() <= labels.max() < class_count or np.any(labels % 1):
        raise ValueError(
            f"The model has {class_count} classes, but {name} has labels from {labels.min()} to "
            f"{labels.max()}. Use whole numbers from 0, or one-hot labels."
        )
    return labels.ravel().astype(int)


def find_copies(images: Any, others: Iterable[np.ndarray]) -> np.ndarray:
    """Return whether each of `images`, an array or a `DiskArray`, equals one of `others`."""
    keys = {image.astype("float32").tobytes() for image in others}
    return np.array(
        [images[i : i + 1].astype("float32").tobytes() in keys for i in range(len(images))]
    )
