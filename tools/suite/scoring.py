"""What the choice gains on a saved run, in points of accuracy over the unchanged model."""

from collections.abc import Mapping

import numpy as np

from keras_fact import selection
from keras_fact.adaptation.tasks.task import Task
from keras_fact.selection import choose_candidate, compute_label_score, compute_unlabeled_gains
from tools.records import Record
from tools.suite.saved_runs import SavedRun

SELECTED_RUNS = ("adapt", "compare", "adapt-prior", "compare-prior")
_DRAW_COUNT = 100


def score_without_labels(run: SavedRun, rule: selection.Rule) -> float:
    accuracies, gains = run.compute_accuracies(), compute_unlabeled_gains(run.candidates, rule)
    return accuracies[choose_candidate(gains).candidate_index] - accuracies[0]


def draw_review_rows(run: SavedRun) -> list[np.ndarray]:
    classes, rng = np.stack([x.classes for x in run.candidates]), np.random.default_rng(0)
    probabilities = selection.compute_review_probabilities(classes, Task.review_count)
    return [selection.draw_review_rows(probabilities, rng) for _ in range(_DRAW_COUNT)]


def score_with_labels(run: SavedRun, rule: selection.Rule, draws: list[np.ndarray]) -> float:
    """Return the mean gain outside the labeled rows, before the winner learns those labels."""
    unlabeled_gains, gains = compute_unlabeled_gains(run.candidates, rule), []
    for rows in draws:
        labels = run.labels[rows]
        scores = [compute_label_score(x.probabilities[rows], labels, rule) for x in run.candidates]
        choice = choose_candidate(unlabeled_gains, scores, rule.evidence_weight)
        accuracies = run.compute_accuracies(rows)
        gains.append(accuracies[choice.candidate_index] - accuracies[0])
    return float(np.mean(gains))


def score_scenario(runs: Mapping[str, SavedRun], rule: selection.Rule) -> Record:
    """Return the unchanged `accuracy`, and under `gains` each choice's gain and the best one's."""
    accuracy = runs["adapt"].compute_accuracies()[0]
    gains = {}
    for name, run in runs.items():
        gains[name] = score_without_labels(run, rule), run.compute_accuracies().max() - accuracy
        if not name.endswith("prior"):
            gain = score_with_labels(run, rule, draw_review_rows(run))
            gains[f"{name}-labels"] = gain, gains[name][1]
    return {
        "accuracy": round(float(accuracy), 1),
        "gains": {name: [round(float(x), 1) for x in pair] for name, pair in gains.items()},
    }
