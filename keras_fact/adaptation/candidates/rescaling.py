"""The baseline of a segmentation, at the target's scale and with adjusted thresholds."""

from collections.abc import Iterator

from keras_fact.adaptation.candidate import SOURCE_ONLY, Candidate, Candidates, get_baseline
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.tasks.segmentation import Segmentation
from keras_fact.selection import Assumption


def generate_rescaled(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Select the scale of every candidate but the baseline, and yield the baseline at it."""
    if isinstance(task := problem.task, Segmentation):
        baseline = get_baseline(candidates)
        task.select_scale(candidates.get(SOURCE_ONLY, baseline).network)
        candidate = Candidate("scale and threshold", baseline.network, Assumption.STYLE_SHIFT)
        if task.get_model(candidate) is not baseline.network:
            yield candidate
