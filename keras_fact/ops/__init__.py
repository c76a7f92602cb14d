"""The maths, as pure functions on `keras.ops`."""

from keras_fact.ops.fourier import amplitude_mix, phase_only

__all__ = ["amplitude_mix", "phase_only"]
