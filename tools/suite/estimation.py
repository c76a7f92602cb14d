"""Fits and scores the estimates of accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_fact import selection
from keras_fact.adaptation.tasks.task import Task
from keras_fact.selection import estimates
from tools.records import Record
from tools.suite import scoring
from tools.suite.saved_runs import SavedRun

# Errors on new domains are larger than on the fitted ones, so the fit covers more than 90%.
_FITTED_COVERAGE = 0.93
# A trained candidate counts as a winner if it is this near the best one.
_MAX_WINNER_REGRET = 0.03
_REWEIGHTING_STEPS, _MIN_RESIDUAL = 10, 0.03


def fit_regressions(runs: Sequence[SavedRun]) -> dict[str, Any]:
    """Return linear fits of the accuracy with the least absolute error, and their intervals."""
    examples: dict[str, list[tuple[list[float], float, float]]] = {}
    for run in runs:
        accuracies = run.compute_accuracies() / 100
        for candidate, accuracy in zip(run.candidates, accuracies, strict=True):
            name, inputs, spread = estimates.describe_agreement(candidate, run.candidates)
            if name == "untrained" or accuracy > accuracies.max() - _MAX_WINNER_REGRET:
                examples.setdefault(name, []).append((inputs, spread, accuracy))
    regressions = {}
    for name, rows in examples.items():
        x, spreads, y = map(np.array, zip(*rows, strict=True))
        scales = np.ones(len(y))
        for _ in range(_REWEIGHTING_STEPS):
            weights = np.linalg.lstsq(x * scales[:, None], y * scales)[0]
            errors = np.abs(np.clip(x @ weights, 0, 1) - y)
            scales = np.maximum(errors, _MIN_RESIDUAL) ** -0.5
        half_width = round(float(np.quantile(errors / spreads, _FITTED_COVERAGE)), 3)
        regressions[name] = {"weights": weights.round(3).tolist(), "half_width": half_width}
    return regressions


def score_estimates(
    run: SavedRun, validation: tuple[np.ndarray, np.ndarray] | None, prefix: str = ""
) -> Record:
    """Score the baseline's estimates. `validation` is its source probabilities and labels."""
    baseline, regressions = run.candidates[0], estimates.load_regressions(prefix)
    labels = run.labels[: len(baseline.classes)]
    is_correct = baseline.classes == labels
    weights = 1 / selection.compute_review_probabilities(
        np.stack([x.classes for x in run.candidates]), Task.review_count
    )
    labeled = [
        estimates.estimate_with_labels(is_correct[rows], weights[rows])
        for rows in scoring.draw_review_rows(run)
    ]
    unlabeled = estimates.estimate_without_labels(baseline, run.candidates, regressions)
    accuracy = run.compute_accuracies()[0] / 100
    scores = {
        "without labels": _score_intervals([unlabeled], accuracy),
        "20 labels": _score_intervals(labeled, is_correct.mean()),
    }
    if validation:
        error = abs(estimate_by_threshold(baseline.probabilities, *validation) - accuracy)
        scores["thresholded confidence"] = [round(100 * error, 1)]
    return {"estimates": scores}


def estimate_by_threshold(target: np.ndarray, source: np.ndarray, labels: np.ndarray) -> float:
    """Return the average thresholded confidence (Garg et al., 2022), from probabilities."""
    threshold = np.quantile(source.max(axis=1), np.mean(source.argmax(axis=1) != labels))
    return float(np.mean(target.max(axis=1) >= threshold))


def _score_intervals(
    intervals: Sequence[selection.AccuracyEstimate], accuracy: float
) -> list[float]:
    """Return the mean error, coverage and width, in percent."""
    values, lows, highs = np.array(intervals).T
    scores = np.abs(values - accuracy), (lows <= accuracy) & (accuracy <= highs), highs - lows
    return [round(100 * float(np.mean(x)), 1) for x in scores]
