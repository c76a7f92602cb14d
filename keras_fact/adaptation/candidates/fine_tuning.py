"""Candidates that learn the support set's labels. Cross-validation scores them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_fact.adaptation.candidate import Candidate, Candidates, HeldOut, get_baseline
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.fine_tuner import FineTuner
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.pseudo_labels import create_free_labeler
from keras_fact.adaptation.soft_label_trainer import encode_labels
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.adaptation.tasks.stability import StabilityTask
from keras_fact.backend import progress
from keras_fact.data.support_set import LabeledImages
from keras_fact.models import get_metadata, set_metadata
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.selection.evidence import UNTRAINED

FINE_TUNING, WITH_CONSENSUS = "fine-tuning", "fine-tuning with consensus"
# Each fold trains for the fraction of a run that it has of the labels.
_NETWORK_FOLD_COUNT, _HEAD_FOLD_COUNT, _STABILITY_FOLD_COUNT = 3, 10, 2

# Trains on these rows of the support set, for this fraction of a run.
Fit = Callable[[np.ndarray, float], tuple[keras.Model, History]]


def generate_fine_tuned(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield a model that has learned the source and the labels, and one with pseudo-labels too."""
    if not ((task := problem.task).support and problem.recipe.steps):
        return
    best = max(candidates.values(), key=task.score_support_set)
    # Pseudo-labels are only added where the labels show that they helped.
    starts = {FINE_TUNING: (baseline := get_baseline(candidates))}
    starts |= {} if best.assumption in UNTRAINED else {WITH_CONSENSUS: best}
    if isinstance(task, StabilityTask):
        steps = math.ceil(problem.recipe.steps / 2)
        fit = functools.partial(_refine_model, problem, task, best.network, steps)
        yield _cross_validate(problem, FINE_TUNING, fit, best, _STABILITY_FOLD_COUNT, steps)
    elif isinstance(task, Classification) and task.backbone:
        for name in starts:
            fit = functools.partial(_fit_head, task, name == WITH_CONSENSUS)
            yield _cross_validate(problem, name, fit, best, _HEAD_FOLD_COUNT, 0)
    elif isinstance(task, Classification):
        tuner = FineTuner(problem, task, baseline.network, task.count_labels())
        for name, start in starts.items() if tuner.trainer.can_train() else ():
            fit = functools.partial(_fit_network, task, tuner, start, name == WITH_CONSENSUS)
            yield _cross_validate(problem, name, fit, start, _NETWORK_FOLD_COUNT, tuner.steps)


def _cross_validate(
    problem: Problem, name: str, fit: Fit, start: Candidate, fold_count: int, steps: int
) -> Candidate:
    """Return `fit` on all labels. With one label, `start` stands in for the only fold."""
    task = problem.task
    rows, predictions = task.sort_support_set(), task.get_support_predictions(start).copy()
    fold_count = min(fold_count, len(rows))
    progress.start_stage(f"Training: {name}", fold_count * steps or None)
    fraction = 1 - 1 / fold_count
    for index in range(fold_count if fraction else 0):
        held_out = rows[index::fold_count]
        fold = Candidate(name, fit(np.setdiff1d(rows, held_out), fraction)[0])
        predictions[held_out] = task.predict_support_set(task.get_model(fold))[held_out]
    network, history = fit(np.sort(rows), 1)
    metadata = get_metadata(network)
    set_metadata(network, metadata, learned_images=task.list_learned_images(metadata))
    candidate = Candidate(name, network, history=history)
    # Labels that it has learned can only show that it is worse than its folds.
    options = (
        dataclasses.replace(candidate, held_out=HeldOut(x, fraction))
        for x in (predictions, task.get_support_predictions(candidate))
    )
    return min(options, key=task.score_support_set)


def _select_rows(task: Classification, rows: np.ndarray) -> LabeledImages:
    images, labels, _ = task.support
    return LabeledImages(images[rows], encode_labels(labels[rows], task.spec))


def _fit_head(
    task: Classification, has_consensus: bool, rows: np.ndarray, fraction: float
) -> tuple[keras.Model, History]:
    return task.head_fitter.fit_per_domain(_select_rows(task, rows), has_consensus), {}


def _fit_network(
    task: Classification,
    tuner: FineTuner,
    start: Candidate,
    has_consensus: bool,
    rows: np.ndarray,
    fraction: float,
) -> tuple[keras.Model, History]:
    labeled, labeler = _select_rows(task, rows), create_free_labeler()
    images = np.concatenate([task.target_sample, labeled.images])

    def label_target(model: keras.Model) -> LabeledImages:
        probabilities, features = task.predictor.predict(model, images)
        probabilities[-len(rows) :] = labeled.labels
        return LabeledImages(images, labeler.create_labels(probabilities, find_neighbors(features)))

    return tuner.fit(start.network, labeled, label_target if has_consensus else None, fraction)


def _refine_model(
    problem: Problem,
    task: StabilityTask,
    start: keras.Model,
    steps: int,
    rows: np.ndarray,
    fraction: float,
) -> tuple[keras.Model, History]:
    recipe = task.configure_recipe(problem.recipe, is_trained=True)
    recipe = dataclasses.replace(recipe, steps=math.ceil(fraction * steps))
    return recipe.train(start, **task.plan_refinement(rows))
