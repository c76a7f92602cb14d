"""One run of a problem's recipe, with objectives."""

from collections.abc import Sequence

from keras_fact.adaptation.candidate import Candidate
from keras_fact.adaptation.problem import Problem
from keras_fact.objectives import Objective


def fit_objectives(
    problem: Problem, name: str, objectives: Sequence[Objective], run_index: int
) -> Candidate:
    """Return a copy of the model that has learned the source, with `objectives`.

    `run_index` names the run's checkpoints.
    """
    task = problem.task
    target = task.create_target_rows() if objectives and task.target is not None else None
    directory = problem.backup_dir and problem.backup_dir / task.name_backup(run_index)
    recipe = task.configure_recipe(problem.recipe, problem.is_trained)
    network, history = recipe.train(
        problem.model, task.source, target, objectives, directory, name=name
    )
    return Candidate(name, network, history=history)
