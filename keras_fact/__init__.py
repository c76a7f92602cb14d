"""Keep Keras image classifiers accurate when the camera, site or style changes."""

from keras_fact import callbacks, data, evaluation, layers, losses, objectives, ops, plots
from keras_fact.api import adapt, compare
from keras_fact.conversion.convert import convert
from keras_fact.conversion.fold import fold
from keras_fact.serving.export import export_for_serving
from keras_fact.training.trainer import Trainer

__version__ = "0.8.0"
__all__ = [
    "Trainer",
    "adapt",
    "callbacks",
    "compare",
    "convert",
    "data",
    "evaluation",
    "export_for_serving",
    "fold",
    "layers",
    "losses",
    "objectives",
    "ops",
    "plots",
]
