"""Figures that show what the methods do.

Images are channels-last, in any form that `data.pair` takes as a target. A few are sampled.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from sklearn.decomposition import PCA

from keras_fact.backend import Tensor, to_numpy
from keras_fact.data.sampling import sample_images
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import get_classifier, graph, inference
from keras_fact.ops import amplitude_mix, groups, phase_only, whitening

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["correlation", "curves", "embedding", "mixes", "reconstructions"]

_MAX_CHANNEL_COUNT = 32
_CHANNELS_LAST: dict[str, Any] = {"data_format": "channels_last"}


def mixes(
    images: Any,
    references: Any,
    strengths: Sequence[float] = (0, 0.25, 0.5, 0.75, 1),
    count: int = 3,
) -> "Figure":
    """Show images as they take more of a reference's Fourier amplitude.

    Args:
        images: Images of shape `(height, width, channels)`.
        references: Images of the same shape.
        strengths: The value of λ in each column.
        count: The number of rows.

    Returns:
        A Matplotlib `Figure`.

    Example:

    >>> figure = mixes(*np.random.rand(2, 4, 8, 8, 3), strengths=[0.5], count=1)
    """
    images, references = _sample_floats(images, count), _sample_floats(references, count, seed=1)
    references = np.resize(references, (len(images), *references.shape[1:]))
    low = min(images.min(), references.min())
    high = max(images.max(), references.max())
    columns = {
        f"λ = {x:g}": amplitude_mix(images, references, x, **_CHANNELS_LAST) for x in strengths
    }
    columns["reference"] = references
    return _draw_grid({k: (to_numpy(x) - low) / (high - low + 1e-12) for k, x in columns.items()})


def reconstructions(images: Any, count: int = 3) -> "Figure":
    """Show images rebuilt from only their amplitude and only their phase, beside their edges.

    Args:
        images: Images of shape `(height, width, channels)`.
        count: The number of rows.

    Returns:
        A Matplotlib `Figure`.

    Example:

    >>> figure = reconstructions(np.random.rand(4, 8, 8, 3), count=1)
    """
    images = _sample_floats(images, count)
    gray = images.mean(axis=-1, keepdims=True)
    # A blank image has phase zero, which puts the peak in a corner.
    amplitude = to_numpy(amplitude_mix(0 * images, images, 1, **_CHANNELS_LAST))
    columns = {
        "image": images,
        "amplitude only": np.fft.fftshift(amplitude, axes=(1, 2)),
        "phase only": np.abs(to_numpy(phase_only(gray, **_CHANNELS_LAST))),
        "edges": np.hypot(*np.gradient(gray, axis=(1, 2))),
    }
    return _draw_grid({k: np.stack(list(map(_stretch_contrast, x))) for k, x in columns.items()})


def correlation(model: keras.Model, images: Any, count: int = 64) -> "Figure":
    """Show how the target's channels correlate before and after the model's first whitening.

    Args:
        model: A converted model, or a `Trainer` of one.
        images: Target images of shape `(height, width, channels)`.
        count: How many of them to measure.

    Returns:
        A Matplotlib `Figure`.

    Example:

    >>> model = keras.Sequential([keras.Input((8, 8, 4)), DomainWhitening()])
    >>> figure = correlation(model, np.random.rand(4, 8, 8, 4))
    """
    model = get_classifier(model, "correlation")
    layers = [x.layer for x in graph.get_calls(model) if isinstance(x.layer, DomainWhitening)]
    if not layers:
        raise ValueError("The model has no `DomainWhitening` layer. Pass it through `convert`.")
    layer = next((layer for layer in layers if layer.group_size > 1), layers[0])
    inputs: dict[DomainWhitening, Tensor] = {}
    with domains.use_scope(
        domains.InferenceScope(
            observer=lambda x, y, _: inputs.setdefault(layer, y) if x is layer else None
        )
    ):
        inference.call_classifier(model, _sample_floats(images, count))
    covariance = layer.get_statistics(domains.TARGET_SLOT).covariance[None]
    blocks = whitening.compute_whitening_matrix(covariance, layer.epsilon)
    panels = {
        "before whitening": inputs[layer],
        f"after whitening in groups of {layer.group_size}": groups.apply_blocks(
            inputs[layer], blocks, fused=False
        ),
    }
    figure = _create_figure(8, 3.6)
    for axes, (title, x) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        rows = to_numpy(x).reshape(-1, x.shape[-1])[:, :_MAX_CHANNEL_COUNT]
        covariance = np.atleast_2d(np.cov(rows.T))
        deviations = np.sqrt(np.diag(covariance)) + 1e-12
        image = axes.imshow(
            covariance / np.outer(deviations, deviations), "RdBu_r", vmin=-1, vmax=1
        )
        axes.set(title=title, xlabel="channel", ylabel="channel")
    figure.colorbar(image, label="correlation")
    return figure


def embedding(model: keras.Model, source: Any, target: Any, count: int = 256) -> "Figure":
    """Show both domains' features along their first two principal components.

    Args:
        model: A Sequential or Functional classifier, or a `Trainer` of one.
        source: Images of shape `(height, width, channels)`, like `target`.
        count: How many of each domain to show.

    Returns:
        A Matplotlib `Figure`.

    Example:

    >>> stack = [keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> figure = embedding(keras.Sequential(stack), *np.random.rand(2, 9, 2, 2, 1))
    """
    model = get_classifier(model, "embedding")

    def compute_features(images: Any, slot: int) -> np.ndarray:
        scope = domains.InferenceScope(slot)
        sample = _sample_floats(images, count)
        return inference.predict_with_features(model, sample, lambda _: domains.use_scope(scope))[1]

    features = [compute_features(images, slot) for slot, images in enumerate((source, target))]
    pooled = np.concatenate(features)
    components = PCA(min(2, *pooled.shape), svd_solver="full").fit(pooled).components_
    figure = _create_figure(5.5, 4.5)
    axes = figure.subplots()
    for domain, rows, marker in zip(domains.DOMAINS, features, "o^", strict=True):
        x, y = rows @ components[0], rows @ components[-1]
        axes.scatter(x, y, 14, marker=marker, alpha=0.6, label=domain)
    axes.set(xticks=[], yticks=[], xlabel="first component", ylabel="second component")
    axes.legend()
    return figure


def curves(runs: Any) -> "Figure":
    """Show each logged metric over the run.

    Args:
        runs: What `fit` returns, or its `history`, or a dict of either under the runs' names.

    Returns:
        A Matplotlib `Figure`.

    Example:

    >>> figure = curves({"loss": [0.9, 0.5, 0.4]})
    """
    runs = getattr(runs, "history", runs)
    if not any(isinstance(run, Mapping | keras.callbacks.History) for run in runs.values()):
        runs = {"": runs}
    runs = {name: getattr(run, "history", run) for name, run in runs.items()}
    logged = dict.fromkeys(metric for run in runs.values() for metric in run)
    if not (metrics := [metric for metric in logged if metric not in ("step", "skipped_batches")]):
        raise ValueError("There are no logs to plot. Pass what `fit` returned.")

    column_count = min(len(metrics), 3)
    row_count = -(-len(metrics) // column_count)
    figure, lines = _create_figure(3.2 * column_count, 2.4 * row_count + 0.5), {}
    for index, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_title(metric, parse_math=False)
        for color, (name, run) in enumerate(runs.items()):
            if metric in run:
                steps = run.get("step", range(1, len(run[metric]) + 1))
                (lines[name],) = axes.plot(steps, run[metric], f"C{color % 10}.-")
                axes.set_xlabel("step" if "step" in run else "epoch")
    if any(runs):
        legend = figure.legend(
            lines.values(), lines, loc="outside lower center", ncols=column_count
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _create_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _draw_grid(columns: Mapping[str, np.ndarray]) -> "Figure":
    row_count = len(next(iter(columns.values())))
    figure = _create_figure(1.5 * len(columns), 1.5 * row_count + 0.3)
    grid = figure.subplots(row_count, len(columns), squeeze=False)
    for column, (title, images) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(title, fontsize=10)
        for axes, image in zip(column, images.clip(0, 1), strict=True):
            axes.imshow(image if image.shape[-1] == 3 else image.mean(-1), "gray", vmin=0, vmax=1)
            axes.set_axis_off()
    return figure


def _stretch_contrast(image: np.ndarray) -> np.ndarray:
    low, high = np.percentile(image, (0.5, 99.5))
    # In a nearly constant image, the percentiles differ only by rounding errors.
    return (image - low) / (max(high - low, 1e-3 * np.ptp(image)) + 1e-12)


def _sample_floats(images: Any, count: int, seed: int = 0) -> np.ndarray:
    return sample_images(images, "image set", count, seed).astype("float32")
