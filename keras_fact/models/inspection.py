"""What a model's structure says about it."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import keras
from keras.layers import BatchNormalization

from keras_fact.backend import Shape, keras_internals
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import graph
from keras_fact.validation import check_choice

_MAX_COLOR_CHANNELS = 4
_LARGE_PARAMETER_COUNT = 2_000_000


def unwrap_trainer(model: keras.Model) -> keras.Model:
    """Return the classifier of a `Trainer`, or any other model itself."""
    return model.classifier if hasattr(model, "run_state") else model


def check_site_selected(model: keras.Model) -> None:
    """Raise if `model` is a `Trainer` with sites, outside `site_scope`."""
    if names := getattr(model, "unselected_sites", ()):
        raise ValueError(
            f"The trainer has statistics for each of the sites {list(names)}. Choose one, with "
            f'`fold(trainer, domain="{names[0]}")` or `with trainer.site_scope("{names[0]}"):`.'
        )


@contextlib.contextmanager
def domain_scope(model: keras.Model, domain: str) -> Iterator[int]:
    """Yield the slot that holds the statistics of `domain`, which may be a `Trainer`'s site."""
    names = model.sites.names if model is not unwrap_trainer(model) else ()
    if check_choice("domain", domain, (*domains.DOMAINS, *names)) == "target":
        check_site_selected(model)
    if domain in names:
        with model.site_scope(domain):
            yield domains.TARGET_SLOT
    else:
        yield domains.get_slot(domain)


def get_classifier(model: keras.Model, caller: str) -> keras.Model:
    """Return `unwrap_trainer(model)`, if it is a graph that the function `caller` can rebuild."""
    classifier = unwrap_trainer(model)
    if not graph.is_graph(classifier):
        raise TypeError(
            f"`{caller}` needs a Sequential or Functional model, because it cannot inspect a "
            "subclass's `call`. Rebuild it with `keras.Model(inputs, outputs)` from the same "
            f"layers. Received: {classifier!r}"
        )
    check_single_input_output(graph.get_functional(classifier))
    return classifier


def check_single_input_output(model: keras.Model) -> None:
    """Raise if `model` is a graph with several inputs or outputs."""
    if graph.is_built_graph(model) and len(model.inputs) + len(model.outputs) > 2:
        raise ValueError(
            "The model must have one input and one output. Wrap it in a model that maps the images "
            "to the class scores, such as `keras.Model(model.inputs[0], model.outputs[0])`. "
            f"Received: {len(model.inputs)} input(s) and {len(model.outputs)} output(s)"
        )


def get_whitening_layers(model: keras.Model) -> list[DomainWhitening]:
    return [
        layer
        for layer in keras_internals.flatten_layers(model)
        if isinstance(layer, DomainWhitening)
    ]


def select_early_layers(layers: Sequence[DomainWhitening]) -> list[DomainWhitening]:
    """Return those of the first quarter of `layers` that normalize feature maps.

    Their statistics mostly carry the images' style. Those of deeper layers carry the class prior.
    """
    return [x for x in layers[: math.ceil(len(layers) / 4)] if x.input_spec.ndim > 2]


def is_large(model: keras.Model) -> bool:
    """Return whether `model` has the size of a pretrained backbone."""
    return model.count_params() > _LARGE_PARAMETER_COUNT


def has_statistics(model: keras.Model) -> bool:
    """Return whether any layer normalizes with moving statistics."""
    return bool(_get_normalization_layers(model))


def is_untrained(model: keras.Model) -> bool:
    """Return whether `model` has normalization layers, and none has updated its statistics."""
    layers = _get_normalization_layers(model)
    return bool(layers) and not any(x.moving_mean.numpy().any() for x in layers)


def infer_data_format(model: keras.Model, image_shape: Shape) -> str | None:
    """Return the data format of `model`'s inputs, or `None` if nothing indicates it."""
    for call in graph.get_calls(model) if graph.is_built_graph(model) else ():
        is_spatial = hasattr(call.layer, "data_format") and hasattr(call.layer, "strides")
        if is_spatial and call.input.shape[1:] == model.inputs[0].shape[1:]:
            return call.layer.data_format
    first, last = (size is not None and size <= _MAX_COLOR_CHANNELS for size in image_shape[1::2])
    return None if first == last else "channels_first" if first else "channels_last"


def get_uncompilable_resizings(model: keras.Model) -> list[keras.layers.Resizing]:
    """Return the `Resizing` layers that have no XLA kernel on TensorFlow."""
    return [
        layer
        for layer in keras_internals.flatten_layers(model)
        if isinstance(layer, keras.layers.Resizing)
        and (layer.antialias or layer.interpolation not in ("bilinear", "nearest"))
    ]


def _get_normalization_layers(model: keras.Model) -> list[keras.layers.Layer]:
    layers = keras_internals.flatten_layers(model)
    return [x for x in layers if isinstance(x, BatchNormalization | DomainWhitening)]
