"""Probabilities whose confidence matches the accuracy."""

from typing import Any

import keras

from keras_fact.adaptation.confidence import calibrate_in_place
from keras_fact.conversion.convert import convert
from keras_fact.data import inputs
from keras_fact.data.sampling import sample_images
from keras_fact.evaluation.accuracy import estimate_accuracy
from keras_fact.models import OutputSpec
from keras_fact.scoring.metrics import score_model

_SAMPLE_SIZE = 1024


def calibrate(model: keras.Model, data: Any, *, from_logits: bool | None = None) -> keras.Model:
    """Return a copy of `model` whose mean confidence on `data` equals its accuracy there.

    It divides the last layer's weights by one temperature, so no prediction changes, and `fold` and
    export keep the result. It also records the threshold of the served `is_unknown` flag. `adapt`
    and `compare` do this for the model that they recommend.

    Args:
        model: A built Sequential or Functional classifier, or a `Trainer`. It is not modified.
        data: Images that the model was not trained on, in any form that `data.pair` takes. Without
            labels, `estimate_accuracy` gives the accuracy.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.

    Returns:
        A converted model.

    Example:

    >>> stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> model = keras.Sequential(stack)
    >>> calibrate(model, (np.random.rand(40, 4, 4, 1), np.arange(40) % 2)).output_shape
    (None, 2)
    """
    spec = OutputSpec.from_model(model, from_logits)
    spec.check_classification("`calibrate`", multi_label=False)
    result = convert(model, layers=[])
    if inputs.has_labels(data):
        score = score_model(model, data, from_logits)
        # Laplace's rule keeps a small sample without errors from making the model certain.
        accuracy = (score.correct_counts.sum() + 1) / (score.image_counts.sum() + 2)
    else:
        accuracy = estimate_accuracy(model, data, from_logits=from_logits).value
    if not calibrate_in_place(result, spec, sample_images(data, "data", _SAMPLE_SIZE), accuracy):
        raise ValueError(
            "`calibrate` needs class scores that are linear in the last layer's weights. End the "
            "model with a `Dense`, a convolution or a normalization, and any softmax or sigmoid."
        )
    return result
