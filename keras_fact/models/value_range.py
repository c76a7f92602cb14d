"""Detection of pixels on another scale than the one that a model or another domain uses."""

import keras
import numpy as np
from keras.layers import BatchNormalization, Normalization

from keras_fact.backend import to_numpy
from keras_fact.layers import DomainWhitening
from keras_fact.models import features, graph, inference, metadata

NO_RESCALING = (1.0, 0.0)
# A change of domain rarely scales activations by 10. A wrong range scales them by 58 to 255.
MAX_SCALE_RATIO = 20
_MAX_IMAGE_COUNT = 8


def infer_rescaling(images: np.ndarray) -> tuple[float, ...]:
    """Return the `(scale, offset)` that maps 0–255 to the range of `images`, or `()` if unknown."""
    # Percentiles ignore the overshoot of resampling and augmentation.
    low, high = np.percentile(images.reshape(-1)[:: images.size // 2**16 + 1], (1, 99))
    if images.dtype == "uint8" or (low > -32 and MAX_SCALE_RATIO < high < 320):
        return NO_RESCALING
    if high < 1.05 and low > -1.05:
        return (1 / 255, 0.0) if low > -0.05 else (1 / 127.5, -1.0)
    is_dark = low >= 0 and high <= 255 and not np.any(images % 1)
    return NO_RESCALING if is_dark else ()


def check_same_range(domains: dict[str, np.ndarray]) -> None:
    """Raise if the image samples under two names are on different scales, as 0–1 and 0–255 are."""
    rows = {name: x.reshape(len(x), -1).astype("float64") for name, x in domains.items()}
    # The median ignores a corrupt image. Constant images say nothing about a range.
    peaks = {k: np.median(np.abs(x).max(axis=1)) for k, x in rows.items() if np.any(x != x[:, :1])}
    smallest, largest = (pick(peaks, key=peaks.__getitem__, default="") for pick in (min, max))
    if (
        peaks
        and peaks[largest] > MAX_SCALE_RATIO * peaks[smallest]
        and not (
            infer_rescaling(domains[smallest]) == infer_rescaling(domains[largest]) == NO_RESCALING
        )
    ):
        raise ValueError(
            f"All domains must have one value range, but {largest} reaches {peaks[largest]:.4g} "
            f"and {smallest} only {peaks[smallest]:.4g}. Rescale them to the model's range."
        )


def check_model_range(model: keras.Model, images: np.ndarray, fix: str) -> None:
    """Raise, with the advice `fix`, if `images` are not on the scale of `model`'s training data."""
    stored, actual = metadata.get_metadata(model).preprocessing.rescaling, infer_rescaling(images)
    if stored and stored == actual:
        return
    if stored and actual and NO_RESCALING in (stored, actual):
        ranges = [f"{offset:g} to {255 * scale + offset:g}" for scale, offset in (stored, actual)]
        raise ValueError(f"The model takes {ranges[0]}, but the images are {ranges[1]}. {fix}")
    preprocessor = getattr(model, "preprocessor", None)
    lacks_converter = getattr(preprocessor, "image_converter", True) is None
    if lacks_converter and np.max(images) > MAX_SCALE_RATIO:
        raise ValueError(
            "The KerasHub classifier has no pixel normalization, but the images reach "
            f"{np.max(images):g}. Set `model.preprocessor.image_converter` to a "
            "`keras_hub.layers.ImageConverter` with the checkpoint's `scale` and `offset`."
        )
    if (ratio := measure_scale_ratio(model, images[:_MAX_IMAGE_COUNT])) > MAX_SCALE_RATIO:
        raise ValueError(
            f"The model was trained on a smaller value range: pixels of up to {np.max(images):.4g} "
            f"give activations {ratio:.0f} times those in its normalization statistics. {fix}"
        )


def measure_scale_ratio(model: keras.Model, images: np.ndarray) -> float:
    """Return the scale of the first normalization's inputs, over that of its stored statistics."""
    calls = graph.get_calls(model) if graph.is_built_graph(model) else []
    for layer in (call.layer for call in calls):
        if isinstance(layer, DomainWhitening):
            mean, variance = layer.moving_mean, to_numpy(layer.moving_covariance).diagonal(0, 2, 3)
        elif isinstance(layer, BatchNormalization):
            mean, variance = layer.moving_mean, layer.moving_variance
        elif isinstance(layer, Normalization) and not layer.invert:
            mean, variance = layer.mean, layer.variance
        else:
            continue
        mean, variance = to_numpy(mean, "float64"), to_numpy(variance, "float64").mean() + 1e-12
        if not mean.any():  # The statistics are still the initial ones.
            continue
        with keras.StatelessScope():
            exposed = features.expose_layer_inputs(model, layer)
            x = to_numpy(
                exposed(inference.preprocess_images(model, images), training=False)[1], "float64"
            )
        x = np.moveaxis(x, layer.axis if isinstance(layer.axis, int) else -1, -1)
        x = x.reshape(-1, x.shape[-1])
        # The variance alone misjudges low contrast, and the raw moment an unconverged average.
        moment_ratio = np.mean(x**2) / (variance + np.mean(mean**2))
        return float((moment_ratio * x.var(axis=0).mean() / variance) ** 0.25)
    return 1.0
