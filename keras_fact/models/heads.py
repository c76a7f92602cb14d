"""Whether a model is trained, and whether all of it but a linear head is frozen."""

from typing import Any

import keras

from keras_fact.backend import keras_internals
from keras_fact.models import features, graph, inspection

# The covariance of wider features would take too much memory.
_MAX_FEATURE_WIDTH = 4096


def is_trained(model: keras.Model) -> bool:
    """Return whether `model` shows no sign of being new, so that its predictions have a meaning.

    The signs are normalization statistics that were never updated, and a trainable head whose bias
    is still zero, as on a pretrained backbone.
    """
    head = features.find_head(model)
    bias = getattr(head, "bias", None)
    has_new_head = bias is not None and bias.trainable and not bias.numpy().any()
    return not (has_new_head or inspection.is_untrained(model))


def find_linear_head(classifier: keras.Model) -> keras.layers.Dense | None:
    """Return the last layer, if it is a `Dense` with a bias and nothing else is trainable."""
    if not graph.is_built_graph(classifier) or len(classifier.outputs) != 1:
        return None
    operations = graph.iterate_output_operations(classifier)
    head: Any = next((x for x in operations if not _is_softmax_or_identity(x)), None)
    if type(head) is not keras.layers.Dense or not head.use_bias:
        return None
    is_head = (
        tuple(classifier.outputs[0].shape[1:]) == (head.units,)
        and head.units > 1
        and head.kernel.shape[0] <= _MAX_FEATURE_WIDTH
        and head.activation in (keras.activations.linear, keras.activations.softmax)
    )
    # After loading, the sublayers of a frozen custom layer report that they are trainable.
    frozen_layers = (x for x in keras_internals.flatten_layers(classifier) if not x.trainable)
    frozen_ids = {id(weight) for layer in frozen_layers for weight in layer.weights}
    trainable_ids = {id(x) for x in classifier.trainable_weights} - frozen_ids
    is_frozen = trainable_ids == {id(head.kernel), id(head.bias)}
    # A head on the pixels themselves has no backbone.
    return head if is_head and is_frozen and len(classifier.weights) > 2 else None


def _is_softmax_or_identity(operation: Any) -> bool:
    if type(operation) is keras.layers.Activation:
        return operation.activation in (keras.activations.linear, keras.activations.softmax)
    return type(operation) in (keras.layers.Softmax, keras.layers.Identity)
