"""Turn an adapted model into stock Keras layers."""

import dataclasses

import keras
import numpy as np
from keras import layers
from keras.layers import Layer

from keras_fact.conversion import copying
from keras_fact.conversion.affine import AffineMap
from keras_fact.layers import DomainWhitening, FourierAmplitudeMix, RandomAffineBlur
from keras_fact.models import create_probe_images, get_classifier, get_metadata, graph, value_range
from keras_fact.models.inspection import domain_scope
from keras_fact.models.metadata import store_metadata_in_name
from keras_fact.models.rebuilding import NewLayer, create_from_config

_DENSE_KERNELS = (layers.Dense, layers.Conv1D, layers.Conv2D, layers.Conv3D)
_SEPARABLE_KERNELS = (layers.SeparableConv1D, layers.SeparableConv2D)
_DEPTHWISE_KERNELS = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_AUGMENTERS = (FourierAmplitudeMix, RandomAffineBlur)
# Stock layers that are the identity at inference. `RandomCrop` is not one: it still crops.
_TRAINING_ONLY = """
    AlphaDropout AugMix Dropout GaussianDropout GaussianNoise RandAugment RandomBrightness
    RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform RandomErasing
    RandomFlip RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective
    RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear
    RandomTranslation RandomZoom SpatialDropout1D SpatialDropout2D SpatialDropout3D
""".split()  # noqa: SIM905


def fold(model: keras.Model, *, domain: str = "target") -> keras.Model:
    """Return a model for serving, with `model`'s inference outputs and none of our layers.

    Each whitening or batch normalization is multiplied into the stock convolution or dense layer
    before it. Where there is none, whitening becomes a `BatchNormalization` or a `Dense`. Dropout
    and random augmentation layers are removed.

    Args:
        model: A built Sequential or Functional model, or a `Trainer` of one. It is not modified.
        domain: Whose statistics to use: `"target"`, `"source"`, or a site of the `Trainer`.

    Returns:
        An uncompiled model, checked against `model` on a batch. It loads without `keras_fact`.
        The end of its `name` encodes the class names and preprocessing, so that a `.keras` file
        keeps them for `export_for_serving`.

    Example:

    >>> model = keras.Sequential([keras.Input((9, 9, 3)), layers.Conv2D(8, 3), DomainWhitening()])
    >>> [type(layer).__name__ for layer in fold(model).layers]
    ['Conv2D']
    """
    with domain_scope(model, domain) as slot:
        return _fold_slot(model, slot)


def _fold_slot(model: keras.Model, slot: int) -> keras.Model:
    classifier = get_classifier(model, "fold")
    calls = {id(call.layer): call for call in graph.get_calls(classifier)}
    # The normalization that each kernel absorbs, under the id of the kernel's layer.
    absorbed: dict[int, Layer] = {}
    for call in calls.values():
        if graph.contains_unreachable(call.layer, DomainWhitening, *_AUGMENTERS):
            raise ValueError(
                f"`fold` cannot reach the keras_fact layers inside the custom layer "
                f"'{call.layer.name}'. Build it as a Functional model, or export without folding."
            )
        is_norm = graph.has_call_of(call.layer, DomainWhitening, layers.BatchNormalization)
        if is_norm and can_fold_into_producer(call, getattr(call.layer, "group_size", 1) > 1):
            absorbed[id(call.producer)] = call.layer
    removed_classes = (*_AUGMENTERS, *(getattr(layers, name) for name in _TRAINING_ONLY))

    def replace(layer: Layer) -> list[NewLayer | Layer]:
        call = calls[id(layer)]
        if id(layer) in absorbed:
            return [_merge_into_kernel(layer, AffineMap.from_layer(absorbed[id(layer)], slot))]
        if id(call.producer) in absorbed:
            return []
        if isinstance(layer, DomainWhitening):
            affine = AffineMap.from_layer(layer, slot)
            return _create_stock_layers(layer, affine, len(call.input.shape))
        if graph.has_call_of(layer, *removed_classes) and not call.forces_training:
            # Integer pixels still need the layer's cast.
            cast = NewLayer(layers.Rescaling(1.0, name=layer.name, dtype=layer.dtype_policy))
            return [] if keras.backend.is_float_dtype(call.input.dtype) else [cast]
        return [layer]

    preprocessing = get_metadata(model).preprocessing
    if preprocessing.rescaling is None:
        # Folding removes the statistics that would show `export_for_serving` a range below 0–255.
        pixels = 255 * create_probe_images(classifier.inputs[0].shape)
        if value_range.measure_scale_ratio(classifier, pixels) > value_range.MAX_SCALE_RATIO:
            preprocessing = dataclasses.replace(preprocessing, rescaling=())
    folded = copying.rebuild_classifier(model, replace, layers.InputLayer, preprocessing)
    copying.check_same_outputs(classifier, folded, "fold", slot=slot)
    store_metadata_in_name(folded)
    return folded


def can_fold_into_producer(call: graph.LayerCall, mixes_channels: bool) -> bool:
    """Return whether the layer before the normalization in `call` can absorb it in its kernel."""
    producer, rank = call.producer, len(call.input.shape)
    # A subclass may use its kernel nonlinearly, through any method.
    classes = *_DENSE_KERNELS, *_SEPARABLE_KERNELS, *_DEPTHWISE_KERNELS
    if producer is None or type(producer) not in classes:
        return False
    channel_axis = 1 if getattr(producer, "data_format", None) == "channels_first" else rank - 1
    is_grouped = isinstance(producer, _DEPTHWISE_KERNELS) or getattr(producer, "groups", 1) > 1
    return (
        producer.activation is keras.activations.linear
        and call.layer.axis % rank == channel_axis
        and not (mixes_channels and is_grouped)
        and not (call.forces_training and call.layer.trainable)
        and not getattr(producer, "lora_enabled", False)
        and producer.quantization_mode is None
    )


def _merge_into_kernel(layer: Layer, affine: AffineMap) -> NewLayer:
    kernels = layer.get_weights()
    bias = kernels.pop() if layer.use_bias else np.zeros_like(affine.shift)
    # Every kernel ends in its output channels; a depthwise one has them on its last two axes.
    matrix = kernels[-1].reshape(-1, len(bias))
    kernels[-1] = affine.apply_linear(matrix).reshape(kernels[-1].shape)
    weights = [*kernels, affine.apply_linear(bias) + affine.shift]
    return NewLayer(create_from_config(layer, use_bias=True), weights)


def _create_stock_layers(layer: DomainWhitening, affine: AffineMap, rank: int) -> list[NewLayer]:
    settings = {"name": layer.name, "dtype": layer.dtype_policy}
    channels, axis = len(affine.shift), layer.axis % rank
    if layer.group_size == 1:
        norm = layers.BatchNormalization(axis, trainable=False, **settings)
        statistics = [np.zeros(channels), np.full(channels, 1 - norm.epsilon)]
        return [NewLayer(norm, [affine.blocks.ravel(), affine.shift, *statistics])]

    weights = [affine.apply_linear(np.eye(channels)), affine.shift]
    dense = NewLayer(layers.Dense(channels, trainable=layer.trainable, **settings), weights)
    if axis == rank - 1:
        return [dense]
    # Swapping two axes is its own inverse.
    order = [{axis: rank - 1, rank - 1: axis}.get(index, index) for index in range(1, rank)]
    before, after = (NewLayer(layers.Permute(order, dtype=layer.dtype_policy)) for _ in range(2))
    return [before, dense, after]
