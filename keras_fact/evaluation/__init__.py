"""Whether a model has got worse on new images, by how much, and how far to trust its confidence."""

from keras_fact.evaluation.accuracy import estimate_accuracy
from keras_fact.evaluation.calibration import calibrate
from keras_fact.evaluation.shift import detect_shift
from keras_fact.scoring.masks import predict_masks

__all__ = ["calibrate", "detect_shift", "estimate_accuracy", "predict_masks"]
