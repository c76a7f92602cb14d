"""Candidates that train on the source, with the objectives of a method or with none."""

import dataclasses
from collections.abc import Iterator

from keras_fact.adaptation.augmentation_check import remove_augmentations
from keras_fact.adaptation.candidate import SOURCE_ONLY, Candidate, Candidates
from keras_fact.adaptation.fitting import fit_objectives
from keras_fact.adaptation.methods import parse_method
from keras_fact.adaptation.problem import Problem, get_default_steps
from keras_fact.adaptation.tasks.classification import Classification

PAPERS = "FACT+MEC"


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


def generate_with_papers(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield a classifier that has trained with both papers' losses, unless methods are named."""
    task, recipe = problem.task, problem.recipe
    if not isinstance(task, Classification) or task.backbone or task.has_reliable_teacher:
        return
    if task.source is not None and recipe.steps and not problem.methods:
        objectives = parse_method(PAPERS)
        remove_augmentations([x.augmenter for x in objectives], recipe.omitted_augmentations)
        if problem.is_trained:
            steps = min(recipe.steps, get_default_steps(task.model))
            problem = dataclasses.replace(problem, recipe=dataclasses.replace(recipe, steps=steps))
        yield fit_objectives(problem, PAPERS, objectives, run_index=1)
