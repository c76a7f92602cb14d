"""Two-dimensional real FFTs, which `keras.ops` lacks, over the last two axes."""

from keras import ops

from keras_fact.backend.tensors import IS_TENSORFLOW, Tensor

if IS_TENSORFLOW:
    import tensorflow as tf
else:
    import jax


def compute_rfft2(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the real and the imaginary part of the half spectrum."""
    spectrum = tf.signal.rfft2d(planes) if IS_TENSORFLOW else jax.numpy.fft.rfft2(planes)
    return ops.real(spectrum), ops.imag(spectrum)


def compute_irfft2(real: Tensor, imaginary: Tensor, size: tuple[Tensor, Tensor]) -> Tensor:
    """Invert `compute_rfft2`, for planes of `size`."""
    if IS_TENSORFLOW:
        return tf.signal.irfft2d(tf.complex(real, imaginary), size)
    return jax.numpy.fft.irfft2(jax.lax.complex(real, imaginary), size)
