"""The choice among candidates and estimates of their accuracy, in NumPy, from their predictions."""

from keras_fact.selection.choice import (
    Choice,
    choose_candidate,
    compute_label_score,
    compute_unlabeled_gains,
)
from keras_fact.selection.estimates import AccuracyEstimate
from keras_fact.selection.predictions import Assumption, Predictions
from keras_fact.selection.review import draw_review_rows, sort_by_cluster
from keras_fact.selection.verdict import Verdict, decide_verdict

__all__ = [
    "AccuracyEstimate",
    "Assumption",
    "Choice",
    "Predictions",
    "Verdict",
    "choose_candidate",
    "compute_label_score",
    "compute_unlabeled_gains",
    "decide_verdict",
    "draw_review_rows",
    "sort_by_cluster",
]
