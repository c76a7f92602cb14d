"""The label-shift guard of a plain `fit`."""

from keras_fact.training.guard.label_shift_guard import Correction, LabelShiftGuard

__all__ = ["Correction", "LabelShiftGuard"]
