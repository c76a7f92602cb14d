"""The model that every other candidate must beat."""

import dataclasses
from collections.abc import Iterator

from keras_fact.adaptation.candidate import SOURCE_ONLY, UNCHANGED, Candidate, Candidates
from keras_fact.adaptation.features.head_fitter import fit_probe
from keras_fact.adaptation.fitting import fit_objectives
from keras_fact.adaptation.problem import Problem
from keras_fact.selection import Assumption


def generate_baseline(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield the user's model or, if it has not learned the source, a copy that has.

    Without a target, the copy trains with all of the problem's methods at once.
    """
    task = problem.task
    if task.target is None and problem.methods:
        objectives = [x for method in problem.methods.values() for x in method]
        candidate = fit_objectives(problem, "+".join(problem.methods), objectives, run_index=0)
    elif problem.is_trained:
        candidate = Candidate(UNCHANGED, task.model)
    elif task.backbone:
        name = "linear probe" if task.target is None else SOURCE_ONLY
        candidate = Candidate(name, task.backbone.create_model(fit_probe(task.source_views)))
    else:
        candidate = fit_objectives(problem, SOURCE_ONLY, [], run_index=0)
    yield dataclasses.replace(candidate, assumption=Assumption.NONE)
