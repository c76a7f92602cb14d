"""Keras layers: state and randomness around the maths in `ops`."""

from keras_fact.layers.domain_whitening import DomainWhitening
from keras_fact.layers.fourier_amplitude_mix import FourierAmplitudeMix
from keras_fact.layers.fourier_restyle import FourierRestyle
from keras_fact.layers.random_affine_blur import RandomAffineBlur
from keras_fact.layers.random_warp_style import RandomWarpStyle

__all__ = [
    "DomainWhitening",
    "FourierAmplitudeMix",
    "FourierRestyle",
    "RandomAffineBlur",
    "RandomWarpStyle",
]
