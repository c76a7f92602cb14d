"""The choice among candidates and estimates of their accuracy, in NumPy, from their predictions."""

from keras_fact.selection.choice import (
    Choice,
    Rule,
    choose_candidate,
    compute_label_score,
    compute_unlabeled_gains,
)
from keras_fact.selection.estimates import AccuracyEstimate
from keras_fact.selection.predictions import Assumption, Predictions
from keras_fact.selection.review import compute_review_probabilities, draw_review_rows

__all__ = [
    "AccuracyEstimate",
    "Assumption",
    "Choice",
    "Predictions",
    "Rule",
    "choose_candidate",
    "compute_label_score",
    "compute_review_probabilities",
    "compute_unlabeled_gains",
    "draw_review_rows",
]
