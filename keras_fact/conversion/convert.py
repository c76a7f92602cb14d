"""Give a trained model statistics per domain, without changing its outputs."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any

import keras
import numpy as np
from keras.layers import BatchNormalization, Layer

from keras_fact import validation
from keras_fact.conversion import copying, fold
from keras_fact.conversion.affine import AffineMap
from keras_fact.conversion.moments import measure_input_moments
from keras_fact.data.sampling import infer_preprocessing, sample_images
from keras_fact.layers import DomainWhitening
from keras_fact.models import ImageInput, get_classifier, get_metadata, graph, value_range
from keras_fact.models.graph import LayerCall
from keras_fact.models.inspection import check_site_selected, is_untrained
from keras_fact.models.rebuilding import NewLayer

LayerSelector = str | Collection[str] | Callable[[Layer], bool]

_MAX_INSERTED_COUNT = 4
# Small images are cheap, and give a layer few rows each, so more of them are measured.
_SAMPLED_ELEMENT_COUNT = 2**22
_IMAGE_COUNT_RANGE = 64, 1024


def convert(
    model: keras.Model,
    source: Any = None,
    *,
    group_size: int = 4,
    layers: LayerSelector | None = None,
) -> keras.Model:
    """Return a copy of `model` that a `Trainer` can adapt, with the same outputs.

    Every `BatchNormalization` becomes a `DomainWhitening`: the early ones whiten, and the rest
    normalize each channel. A model with none gets whitening after the first quarter of its layers
    with kernels, four at most. If a layer computed `A·x + b`, and its inputs have the mean μ and
    the whitening matrix W, the new scale is `A·W⁻¹` and the new shift `A·μ + b`.

    Args:
        model: A built Sequential or Functional model. It is not modified.
        source: Images like those that `model` was trained on, in any form that `data.pool` takes,
            with or without labels. A uniform sample of 64 to 1,024 is measured. Without them,
            layers only normalize each channel, from the model's own statistics.
        group_size: Channels whitened together. If it does not divide a layer's width, the largest
            smaller divisor is used.
        layers: Where to whiten: layer names, or a predicate on layers. A batch normalization is
            replaced; any other layer is followed by a new one. By default, those of the first
            quarter of the batch normalizations that `fold` can merge into a kernel.

    Returns:
        An uncompiled model, checked against `model` on a batch. Nesting, sharing, names,
        regularizers and frozen layers are kept. A KerasHub classifier's preprocessing becomes its
        first layers.

    Example:

    >>> stack = [keras.layers.Conv2D(8, 3), keras.layers.BatchNormalization()]
    >>> model = keras.Sequential([keras.Input((9, 9, 3)), *stack])
    >>> convert(model, np.random.rand(32, 9, 9, 3)).layers[1].group_size
    4
    """
    group_size = validation.check_positive_integer("group_size", group_size)
    classifier = get_classifier(model, "convert")
    check_site_selected(model)
    calls = list({id(call.layer): call for call in graph.get_calls(classifier)}.values())
    _warn_of_unreachable(calls)
    whitened = _select_default_calls(calls) if layers is None else _select_calls(calls, layers)
    images, preprocessing = None, get_metadata(model).preprocessing
    if source is not None:
        images = sample_images(source, "source", _get_sample_size)
        value_range.check_model_range(classifier, images, "Rescale `source` to that range.")
        preprocessing = preprocessing.merge(infer_preprocessing(source, images))
    elif whitened and (layers is not None or not all(map(_is_batch_norm, whitened))):
        raise ValueError(
            "Whitening must be measured on images, so that the outputs do not change. Pass "
            "`source`: some of the images that the model was trained on."
        )
    else:
        whitened = []
    targets = {id(call.layer): (call, 1) for call in calls if _is_batch_norm(call)}
    targets |= {id(call.layer): (call, group_size) for call in whitened}
    maps: dict[DomainWhitening, AffineMap] = {}

    def replace(layer: Layer) -> list[NewLayer | Layer]:
        if id(layer) not in targets:
            return [layer]
        call, size = targets[id(layer)]
        new, maps[new] = _create_replacement(call, size)
        return [NewLayer(new)] if _is_batch_norm(call) else [layer, NewLayer(new)]

    converted = copying.rebuild_classifier(model, replace, ImageInput, preprocessing)
    if images is not None and maps:
        for layer, moments in measure_input_moments(converted, maps, images).items():
            maps[layer].assign_to(layer, *moments)
    if is_untrained(classifier):
        for layer in maps:
            layer.updates.assign([0, 0])
    copying.check_same_outputs(
        classifier, converted, "convert", images if images is None else images[:2]
    )
    return converted


def _get_sample_size(image_shape: tuple[int, ...]) -> int:
    return int(np.clip(_SAMPLED_ELEMENT_COUNT // math.prod(image_shape), *_IMAGE_COUNT_RANGE))


def _create_replacement(call: LayerCall, group_size: int) -> tuple[DomainWhitening, AffineMap]:
    """Return a layer that computes what `call.layer` does, or an identity to follow it."""
    old, parameters = call.layer, {}
    if _is_batch_norm(call):
        settings = {"name": old.name, "axis": old.axis}
        mean = old.moving_mean.numpy()
        variance = old.moving_variance.numpy()
        affine = AffineMap.from_layer(old, slot=0)
        parameters = {n: x for n in ("gamma", "beta") if (x := getattr(old, n)) is not None}
    else:
        axis = 1 if getattr(old, "data_format", None) == "channels_first" else -1
        settings = {"name": f"{old.name}_whitening", "axis": axis}
        mean = np.zeros(call.output.shape[axis])
        variance = np.ones(call.output.shape[axis])
        affine = AffineMap(variance[:, None, None], mean)
    for name, variable in parameters.items():
        settings |= {
            f"{name}_{key}": getattr(variable, key) for key in ("regularizer", "constraint")
        }
    # A constraint on a scale for each channel does not apply to a matrix.
    group_size = 1 if settings.get("gamma_constraint") else group_size
    size = max(size for size in range(1, group_size + 1) if len(mean) % size == 0)
    if size == 1 and _is_batch_norm(call):
        settings["epsilon"] = min(max(old.epsilon, 1e-12), 0.5)
    new = DomainWhitening(
        size, full_scale=size > 1, trainable=old.trainable, dtype=old.dtype_policy, **settings
    )
    new.build(call.output.shape)
    for name, variable in parameters.items():
        getattr(new, name).trainable = variable.trainable
    affine.assign_to(new, mean, variance.reshape(-1, size, 1) * np.eye(size))
    return new, affine


def _select_default_calls(calls: list[LayerCall]) -> list[LayerCall]:
    if norms := [call for call in calls if _is_batch_norm(call)]:
        early = norms[: math.ceil(len(norms) / 4)]
        return [call for call in early if fold.can_fold_into_producer(call, mixes_channels=True)]
    if any(isinstance(call.layer, DomainWhitening) for call in calls):
        return []
    with_kernels = [
        call
        for call in calls
        if _has_channels(call) and any(len(weight.shape) > 1 for weight in call.layer.weights)
    ]
    if not with_kernels:
        raise ValueError("The model has no layer to whiten after. Name one with `layers=`.")
    return with_kernels[: min(math.ceil(len(with_kernels) / 4), _MAX_INSERTED_COUNT)]


def _select_calls(calls: list[LayerCall], selector: LayerSelector) -> list[LayerCall]:
    if callable(selector):
        selected = [call for call in calls if selector(call.layer)]
        if not selected:
            raise ValueError("The `layers` predicate chose no layer. Pass `layers=[]` for none.")
    else:
        names = {selector} if isinstance(selector, str) else set(selector)
        selected = [call for call in calls if call.layer.name in names]
        if unknown := names - {call.layer.name for call in selected}:
            raise ValueError(
                f"`layers` names {sorted(unknown)}, which the model lacks. Use the names of single "
                "layers, as `model.summary(expand_nested=True)` lists them."
            )
    if invalid := [call.layer.name for call in selected if not _has_channels(call)]:
        raise ValueError(
            f"Cannot whiten after {invalid}: each must return one float tensor with a known number "
            "of channels. Remove them from `layers`."
        )
    return selected


def _warn_of_unreachable(calls: list[LayerCall]) -> None:
    names = [c.layer.name for c in calls if graph.contains_unreachable(c.layer, BatchNormalization)]
    if names:
        warnings.warn(
            f"`convert` cannot replace the batch normalization inside the custom layers {names}, "
            "so there the domains share their statistics. Build those layers as Functional "
            "models, or use `keras_fact.layers.DomainWhitening` in them.",
            stacklevel=3,
        )


def _is_batch_norm(call: LayerCall) -> bool:
    return graph.has_call_of(call.layer, BatchNormalization)


def _has_channels(call: LayerCall) -> bool:
    output = call.output
    return (
        isinstance(output, keras.KerasTensor)
        and keras.backend.is_float_dtype(output.dtype)
        and (_is_batch_norm(call) or (len(output.shape) > 1 and output.shape[-1] is not None))
    )
