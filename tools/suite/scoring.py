"""What the choice gains on a saved run, in points of accuracy over the unchanged model."""

from collections.abc import Mapping

import numpy as np

from keras_fact import selection
from keras_fact.adaptation.comparison import REVIEW_COUNT
from tools.records import Record
from tools.suite.saved_runs import SavedRun

SELECTED_RUNS = ("adapt", "compare", "adapt-prior", "compare-prior")
# A plain `fit` with the library as it was at version 0.5. It counts among the best candidates.
REFERENCE_RUN = "fit-0.5"
_DRAW_COUNT = 100


def score_without_labels(run: SavedRun, rule: selection.Rule) -> float:
    accuracies = run.compute_accuracies()
    return (
        accuracies[selection.choose_without_labels(run.candidates, rule).candidate_index]
        - accuracies[0]
    )


def draw_review_rows(run: SavedRun) -> list[np.ndarray]:
    classes, rng = np.stack([x.classes for x in run.candidates]), np.random.default_rng(0)
    probabilities = selection.compute_review_probabilities(classes, REVIEW_COUNT)
    return [selection.draw_review_rows(probabilities, rng) for _ in range(_DRAW_COUNT)]


def score_with_labels(run: SavedRun, rule: selection.Rule, draws: list[np.ndarray]) -> float:
    """Return the mean gain outside the labeled rows, before the winner learns those labels."""
    label_free = selection.choose_without_labels(run.candidates, rule)
    probabilities, gains = np.stack([x.probabilities for x in run.candidates]), []
    for rows in draws:
        choice = selection.choose_with_labels(
            probabilities[:, rows], run.labels[rows], label_free, rule
        )
        accuracies = run.compute_accuracies(rows)
        gains.append(accuracies[choice.candidate_index] - accuracies[0])
    return float(np.mean(gains))


def score_scenario(runs: Mapping[str, SavedRun], rule: selection.Rule) -> Record:
    """Return the unchanged `accuracy`, and under `gains` each choice's gain and the best one's."""
    accuracy = runs["adapt"].compute_accuracies()[0]
    best = {name: run.compute_accuracies().max() - accuracy for name, run in runs.items()}
    reference = best.get(REFERENCE_RUN, 0)
    gains = {}
    for name, run in runs.items():
        if not run.candidates:
            gains[name] = best[name], max(best[name], reference, 0)
            continue
        gains[name] = score_without_labels(run, rule), max(best[name], reference)
        if not name.endswith("prior"):
            gain = score_with_labels(run, rule, draw_review_rows(run))
            gains[f"{name}-labels"] = gain, gains[name][1]
    return {
        "accuracy": round(float(accuracy), 1),
        "gains": {name: [round(float(x), 1) for x in pair] for name, pair in gains.items()},
    }
