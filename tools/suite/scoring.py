"""What the choice gains on a saved run, in points of accuracy, and how good its estimate is."""

from collections.abc import Mapping

import numpy as np

from keras_fact.selection import choose_candidate, compute_unlabeled_gains, estimates, evidence
from tools.records import Record
from tools.suite.saved_runs import SavedRun

SELECTED_RUNS = ("adapt", "compare", "adapt-prior")


def score_scenario(runs: Mapping[str, SavedRun], is_frozen: bool = False) -> Record:
    """Return the unchanged `accuracy`, its `estimate`, and each choice's and the best `gains`."""
    gains = {}
    for name, run in runs.items():
        prior = np.bincount(run.labels, minlength=run.candidates[0].probabilities.shape[1])
        known_prior = prior / prior.sum() if name.endswith("prior") else None
        # The frozen suite's `compare` starts from a new head.
        is_new = is_frozen and name == "compare"
        choice = choose_candidate(
            compute_unlabeled_gains(run.candidates, known_prior, is_frozen, is_new)
        )
        changes = (accuracies := run.compute_accuracies()) - accuracies[0]
        gains[name] = [round(float(x), 1) for x in (changes[choice.candidate_index], changes.max())]
    baseline, *others = runs["adapt"].candidates
    references = [x.classes for x in others if x.assumption not in evidence.UNADAPTED]
    estimate = estimates.estimate_from_agreement(baseline.classes, references)
    return {
        "accuracy": round(float(runs["adapt"].compute_accuracies()[0]), 1),
        "estimate": [round(100 * x, 1) for x in estimate],
        "gains": gains,
    }
