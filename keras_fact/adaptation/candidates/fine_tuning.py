"""The chosen candidate, after it has learned the support set's labels."""

import dataclasses
import math

from keras_fact.adaptation.candidate import Candidate
from keras_fact.adaptation.problem import Problem
from keras_fact.selection import Assumption


def learn_support_set(problem: Problem, candidate: Candidate) -> Candidate | None:
    """Return a copy of `candidate` after half a run with the labels, if it can learn them."""
    task, name = problem.task, f"{candidate.name}, with the support set"
    if candidate.learn_support_set:
        network, history = candidate.learn_support_set()
        return Candidate(name, network, candidate.assumption, history)
    if task.source is None or not problem.recipe.steps or not (plan := task.plan_refinement()):
        return None
    recipe = task.configure_recipe(problem.recipe, is_trained=True)
    recipe = dataclasses.replace(recipe, steps=math.ceil(recipe.steps / 2))
    if recipe.verbose:
        print(f"\nTraining: {name}", flush=True)
    network, history = recipe.train(candidate.network, **plan)
    return Candidate(name, network, Assumption.SOURCE_PRIOR, history)
