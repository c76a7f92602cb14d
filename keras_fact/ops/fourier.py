"""Fourier amplitude mixing (Xu et al., 2021), on the half spectrum of a real FFT."""

from typing import NamedTuple

from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor, fft, to_full_precision, xla
from keras_fact.validation import check_data_format

# Below this fraction of a plane's energy, a frequency holds only rounding error and has no phase.
_NOISE_FLOOR = 1e-13


class _Spectrum(NamedTuple):
    """Polar form. All but `mean` have shape `(batch, channels, height, width // 2 + 1)`."""

    mean: Tensor
    amplitude: Tensor
    cos: Tensor
    sin: Tensor


def amplitude_mix(
    images: Tensor,
    references: Tensor,
    strength: Tensor,
    window: float = 1.0,
    *,
    data_format: str | None = None,
) -> Tensor:
    """Give each image the amplitude `(1 − λ)·A(image) + λ·A(reference)`, under its own phase.

    Channel means mix linearly and keep their sign. On raw pixels that is the paper's formula, and
    it stays right on normalized ones. A frequency that the image lacks takes phase zero.

    Args:
        images: `(batch, height, width, channels)`, or one image.
        references: One reference for each image, or one for all, of the same size.
        strength: λ: one number, or one for each image.
        window: The fraction of each frequency axis that is mixed, centered on zero frequency.
            0 mixes the means alone.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.

    Returns:
        Float images of the same shape, not clipped.

    Example:

    >>> tuple(amplitude_mix(ops.zeros((2, 8, 8, 3)), ops.ones((2, 8, 8, 3)), 0.5).shape)
    (2, 8, 8, 3)
    """
    planes, others = _to_planes(images, data_format), _to_planes(references, data_format)
    if not all(
        a == b or None in (a, b) for a, b in zip(planes.shape[1:], others.shape[1:], strict=True)
    ):
        raise ValueError(
            "`references` must have the height, width and channels of `images`; resize them. "
            f"Received: images.shape={tuple(images.shape)}, "
            f"references.shape={tuple(references.shape)}"
        )
    other = _compute_spectrum(ops.cast(others, planes.dtype))
    mixed = _mix_amplitudes(
        planes, _compute_spectrum(planes), other.mean, other.amplitude, strength, window
    )
    return _from_planes(mixed, images, data_format)


def mix_within_batch(
    images: Tensor, partners: Tensor, strength: Tensor, window: float, *, data_format: str
) -> Tensor:
    """Return `amplitude_mix(images, images[partners], ...)`, transforming each image only once."""
    planes = _to_planes(images, data_format)
    own = _compute_spectrum(planes)
    mean, amplitude = (ops.take(part, partners, axis=0) for part in (own.mean, own.amplitude))
    return _from_planes(
        _mix_amplitudes(planes, own, mean, amplitude, strength, window), images, data_format
    )


def phase_only(images: Tensor, *, data_format: str | None = None) -> Tensor:
    """Rebuild images from their phase, with amplitude 1 at every frequency. Edges remain.

    Args:
        images: `(batch, height, width, channels)`, or one image.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.

    Returns:
        Float images of the same shape.

    Example:

    >>> tuple(phase_only(ops.ones((8, 8, 3))).shape)
    (8, 8, 3)
    """
    planes = _to_planes(images, data_format)
    spectrum = _compute_spectrum(planes)
    height, width = ops.shape(planes)[2:]
    unit_mean = (1 - 2 * ops.cast(spectrum.mean < 0, planes.dtype)) / ops.cast(
        height * width, planes.dtype
    )
    amplitude = 1 - _create_window_mask(planes, window=0.0)
    rebuilt = fft.compute_irfft2(
        amplitude * spectrum.cos, amplitude * spectrum.sin, (height, width)
    )
    return _from_planes(rebuilt + unit_mean, images, data_format)


def _mix_amplitudes(
    planes: Tensor, own: _Spectrum, mean: Tensor, amplitude: Tensor, strength: Tensor, window: float
) -> Tensor:
    strength = ops.reshape(ops.cast(strength, planes.dtype), (-1, 1, 1, 1))
    change = strength * (amplitude - own.amplitude)
    if validation.check_number("window", window, high=1) < 1:
        change = change * _create_window_mask(planes, window)
    # Adding the change, not rebuilding the image, makes strength 0 an exact identity.
    texture = fft.compute_irfft2(change * own.cos, change * own.sin, ops.shape(planes)[2:])
    return planes + texture + strength * (mean - own.mean)


def _compute_spectrum(planes: Tensor) -> _Spectrum:
    mean = ops.mean(planes, axis=(2, 3), keepdims=True)
    real, imaginary = fft.compute_rfft2(planes - mean)
    return xla.call_compiled(_to_polar, real, imaginary, planes, mean)


def _to_polar(real: Tensor, imaginary: Tensor, planes: Tensor, mean: Tensor) -> _Spectrum:
    power = real * real + imaginary * imaginary
    energy = ops.sum(planes * planes, axis=(2, 3), keepdims=True)
    is_absent = power <= _NOISE_FLOOR * energy + 1e-20
    is_absent = ops.cast(is_absent, planes.dtype)
    inverse_amplitude = (1 - is_absent) * ops.rsqrt(power + is_absent)
    return _Spectrum(
        mean,
        amplitude=power * inverse_amplitude,
        cos=real * inverse_amplitude + is_absent,
        sin=imaginary * inverse_amplitude,
    )


def _create_window_mask(planes: Tensor, window: float) -> Tensor:
    """Return 1 where both frequencies are within `window / 2` cycles per pixel of zero, else 0."""

    def is_inside(bins: Tensor, size: Tensor) -> Tensor:
        cycles = ops.arange(bins)
        cycles = ops.cast(ops.minimum(cycles, size - cycles), "float32")
        # The margin keeps a frequency that lies exactly on the edge, however `window` rounds.
        return ops.cast(2 * cycles <= window * ops.cast(size, "float32") + 1e-3, planes.dtype)

    height, width = ops.shape(planes)[2:]
    return is_inside(height, height)[:, None] * is_inside(width // 2 + 1, width)


def _to_planes(images: Tensor, data_format: str | None) -> Tensor:
    """Return float images as `(batch, channels, height, width)`."""
    images = to_full_precision(images)
    if len(images.shape) not in (3, 4):
        raise ValueError(
            "Expected one image (3 axes) or a batch (4 axes), with a channel axis. "
            f"Received: shape={tuple(images.shape)}"
        )
    batch = images if len(images.shape) == 4 else images[None]
    channels_last = check_data_format(data_format) == "channels_last"
    return ops.transpose(batch, (0, 3, 1, 2)) if channels_last else batch


def _from_planes(planes: Tensor, like: Tensor, data_format: str | None) -> Tensor:
    channels_last = check_data_format(data_format) == "channels_last"
    batch = ops.transpose(planes, (0, 2, 3, 1)) if channels_last else planes
    return batch if ops.ndim(like) == 4 else batch[0]
