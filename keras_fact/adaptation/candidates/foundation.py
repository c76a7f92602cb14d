"""The user's model, after it has learned a foundation model's labels for the target."""

from collections.abc import Iterator

import numpy as np

from keras_fact.adaptation.candidate import STUDENT, Candidate, Candidates, get_baseline
from keras_fact.adaptation.fine_tuner import FineTuner
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.pseudo_labels import create_free_labeler
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.backend import progress
from keras_fact.data.support_set import LabeledImages


def generate_student(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield a student of the task's teacher, which leaves the rows that estimate it unlearned."""
    task, start = problem.task, get_baseline(candidates).network
    if not (isinstance(task, Classification) and task.teacher and problem.recipe.steps):
        return
    labeler = create_free_labeler(is_frozen=True)
    labels = labeler.create_labels(task.teacher.probabilities, task.teacher.neighbors)
    columns = (np.delete(x, task.unlearned_rows, axis=0) for x in (task.target_sample, labels))
    labeled = LabeledImages(*columns)
    if task.backbone:
        yield Candidate(STUDENT, task.head_fitter.fit_per_domain(labeled), task.teacher.assumption)
    elif (tuner := FineTuner(problem, task, start, len(labeled.labels))).trainer.can_train():
        progress.start_stage(f"Training: {STUDENT}", tuner.steps)
        network, history = tuner.fit(start, labeled)
        yield Candidate(STUDENT, network, task.teacher.assumption, history)
