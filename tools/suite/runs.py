"""The runs of one scenario, through the library's own entry points."""

from pathlib import Path

import keras
import numpy as np

from keras_fact.adaptation.pipeline import generate_candidates
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.tasks.classification import Classification
from tools.suite import source_models
from tools.suite.saved_runs import SavedRun
from tools.suite.scenarios import Scenario, load_scenario

STEPS = 256


def execute_run(name: str, scenario: Scenario, data_dir: Path, cache_dir: Path) -> SavedRun:
    """Run "adapt" or "compare", with "-prior" for the true class prior."""
    data = load_scenario(scenario, data_dir, cache_dir)
    if data.source:
        model = source_models.load_source_model(scenario.source, data.source, cache_dir, 0)
    else:
        model = source_models.load_resnet(scenario.target.split()[0], data_dir, cache_dir, 0)
    keras.utils.set_random_seed(scenario.seed)
    is_adapt = name.startswith("adapt")
    problem = create_problem(
        model,
        None if is_adapt else data.source,
        data.target,
        class_prior=data.class_prior if name.endswith("prior") else None,
        steps=None if is_adapt else STEPS,
        seed=scenario.seed,
    )
    task = problem.task
    assert isinstance(task, Classification)
    models = generate_candidates(problem)
    candidates = list(map(task.predict, models.values()))

    images, labels = data.test
    order = np.concatenate([task.target_indices, np.arange(len(data.target), len(labels))])
    classes = {
        name: task.predictor.predict_outputs(x.network, images[order]).argmax(axis=1)
        for name, x in models.items()
    }
    return SavedRun(labels[order], classes, candidates)
