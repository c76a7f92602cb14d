"""Candidates that train on the source, with the objectives of a method or with none."""

from collections.abc import Iterator

from keras_fact.adaptation.candidate import SOURCE_ONLY, Candidate, Candidates
from keras_fact.adaptation.fitting import fit_objectives
from keras_fact.adaptation.problem import Problem


def generate_source_only(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield the control run of the methods, unless the baseline is that run."""
    task = problem.task
    can_train = task.source is not None and problem.recipe.steps
    if can_train and problem.is_trained and (problem.methods or task.restyles_source):
        yield fit_objectives(problem, SOURCE_ONLY, [], run_index=0)


def generate_with_methods(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield one candidate for each of the task's default methods, and for each of the user's."""
    if problem.task.source is not None and problem.recipe.steps:
        methods = {**problem.task.create_methods(), **problem.methods}
        for index, (name, objectives) in enumerate(methods.items(), 1):
            yield fit_objectives(problem, name, objectives, index)
