"""Geometric augmentation for labels that depend on where the pixels are.

For per-pixel outputs, each domain is warped once in a step, together with its masks. The objectives
then only restyle it, so all views and pseudo-labels of a domain are aligned. A warp can change a
regression's value in a way that is not known, so those images are not warped at all.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend import Tensor, keras_internals, xla
from keras_fact.layers import RandomAffineBlur
from keras_fact.models import OutputSpec, graph
from keras_fact.objectives import Objective
from keras_fact.ops import spatial

# The matrices and the shifts of `affine_warp`, or nothing for images that did not move.
Warp = Sequence[Tensor]
# Under "labeled", the warp of the images that the batch's labels belong to. Also under "target".
Warps = dict[str, Warp]

_STOCK_WARPS = """
    RandAugment AugMix RandomCrop RandomElasticTransform RandomFlip RandomPerspective RandomRotation
    RandomShear RandomTranslation RandomZoom
""".split()  # noqa: SIM905


def warp_domains(
    source: Tensor, target: Tensor, objectives: Sequence[Objective], spec: OutputSpec
) -> tuple[Tensor, Tensor, Warps]:
    """If the outputs are per pixel, warp each domain as the first warping objective would."""

    def warp_images(images: Tensor, candidates: Sequence[Objective]) -> tuple[Tensor, Warp]:
        layers = _find_warping_layers(candidates)
        if images is None or not (spec.is_per_pixel and layers):
            return images, []
        warp = layers[0].draw_parameters(ops.shape(images)[0])[:2]
        return layers[0].apply_channels_last(lambda x: _apply_warp(x, warp), images), warp

    augmenting = [x for x in objectives if getattr(x, "augment_source", False)]
    source, source_warp = warp_images(source, augmenting)
    target, target_warp = warp_images(target, objectives)
    labeled_warp = target_warp if source is None else source_warp
    return source, target, {"labeled": labeled_warp, "target": target_warp}


def check_objectives(objectives: Sequence[Objective], spec: OutputSpec) -> None:
    """Raise unless each objective, with its augmenter, can train a model with such outputs."""
    for objective in objectives:
        objective.check_outputs(spec)
    stock_classes = tuple(getattr(keras.layers, name) for name in _STOCK_WARPS)
    for layer in _flatten_augmenters(objectives) if spec.is_per_pixel else ():
        if isinstance(layer, stock_classes):
            raise ValueError(
                f"The `augmenter` has a {type(layer).__name__}, which would move the images but "
                "not their masks. Use `RandomWarpStyle` or `RandomAffineBlur`, which move both."
            )


def keep_views_aligned(
    objectives: Sequence[Objective], spec: OutputSpec
) -> contextlib.AbstractContextManager[None]:
    """Return a scope in which the augmenters move no pixel, unless the labels are image classes."""
    layers = [] if spec.has_image_classes else _find_warping_layers(objectives)
    return graph.override_attribute(layers, "moves_pixels", False)


def align_labels(labels: Tensor, weights: Tensor, predictions: Any) -> tuple[Tensor, Tensor]:
    """Return a batch's labels and sample weights, as they apply to the trainer's `predictions`."""
    outputs, warp = predictions, ()
    if isinstance(predictions, Mapping):
        outputs, warp = predictions["supervised"][0], predictions["warps"]["labeled"]
    if weights is not None and len(weights.shape) > 2:
        weights = _warp_masks(weights, warp)
    elif weights is not None and len(weights.shape) == 1:
        # Keras would broadcast one weight per image along the last spatial axis.
        weights = ops.reshape(weights, (-1,) + (1,) * (len(outputs.shape) - 2))
    return _warp_masks(labels, warp), weights


def align_support_rows(
    outputs: Tensor, warp: Warp, labels: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the arguments of the loss for the target rows of nonzero weight."""
    if len(outputs.shape) <= 2:
        return outputs, labels, weights
    # A loss such as Dice pools the batch before it applies weights, so replace the other rows.
    own = ops.arange(ops.shape(weights)[0], dtype="int32")
    rows = ops.where(weights > 0, own, ops.cast(ops.argmax(ops.pad(weights, [(0, 1)])), "int32"))
    outputs, labels = (ops.take(x, rows, axis=0) for x in (outputs, _warp_masks(labels, warp)))
    return outputs, labels, ops.reshape(weights, (-1,) + (1,) * (len(outputs.shape) - 2))


def _warp_masks(masks: Tensor, warp: Warp) -> Tensor:
    if not warp:
        return masks
    channels = ops.cast(masks if len(masks.shape) == 4 else masks[..., None], "float32")
    warped = _apply_warp(channels, warp, nearest=True)
    return ops.cast(warped if len(masks.shape) == 4 else warped[..., 0], masks.dtype)


def _apply_warp(images: Tensor, warp: Warp, nearest: bool = False) -> Tensor:
    parameters = (ops.cast(x, images.dtype) for x in warp)
    return xla.call_compiled(spatial.affine_warp, images, *parameters, nearest=nearest)


def _flatten_augmenters(objectives: Sequence[Objective]) -> list[keras.layers.Layer]:
    augmenters = (x.augmenter for x in objectives if x.augmenter is not None)
    return [layer for x in augmenters for layer in keras_internals.flatten_layers(x)]


def _find_warping_layers(objectives: Sequence[Objective]) -> list[RandomAffineBlur]:
    return [x for x in _flatten_augmenters(objectives) if isinstance(x, RandomAffineBlur)]
