"""The accuracy of a finished model on labeled images."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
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

    The images of a support set that the model has learned are left out too. `class_names`
    default to the model's.
    """
    spec = OutputSpec.from_model(model, from_logits)
    class_names = class_names or get_metadata(model).class_names
    excluded = [*hash_images(excluded_images), *get_metadata(model).learned_images]
    counts, loss = np.zeros((2, spec.class_count), int), 0.0
    for name, domain in inputs.list_domains(data, "test set", labeled=True).items():
        for images, labels, *_ in inputs.iterate_chunks(
            domain, name, True, class_names, sparse=True
        ):
            labels = check_class_indices(labels, spec.class_count, name)
            p = to_numpy(spec.to_probabilities(predict(model, images)))
            is_scored = ~find_copies(images, excluded)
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


def hash_images(images: Iterable[np.ndarray]) -> list[str]:
    """Return a short hash of each image's pixel values, whatever their dtype."""
    return [
        hashlib.blake2b(x.astype("float32").tobytes(), digest_size=8).hexdigest() for x in images
    ]


def find_copies(images: Any, hashes: Collection[str]) -> np.ndarray:
    """Return whether each of `images`, an array or a `DiskArray`, has one of `hashes`."""
    if not len(hashes):
        return np.zeros(len(images), bool)
    return np.isin(hash_images(images[i : i + 1] for i in range(len(images))), list(hashes))
