"""A model's outputs as the cells of a table."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_fact.backend import to_numpy
from keras_fact.models import OutputSpec, predict_outputs


def list_columns(spec: OutputSpec) -> list[str]:
    if spec.task != "regression":
        return ["prediction", "confidence"]
    count = spec.output_count
    return [f"prediction_{index}" for index in range(count)] if count > 1 else ["prediction"]


def predict_rows(
    model: keras.Model, spec: OutputSpec, class_names: Sequence[str], images: Any
) -> list[Sequence[object]]:
    """Return the cells of `list_columns` for each of `images`."""
    outputs = predict_outputs(model, images)
    if spec.task == "regression":
        return list(outputs.reshape(len(outputs), -1))
    probabilities = to_numpy(spec.to_probabilities(outputs))
    return [(class_names[row.argmax()], round(float(row.max()), 4)) for row in probabilities]
