"""Classifiers that learn their own smoothed labels for the target, under two class priors."""

from collections.abc import Iterator

import numpy as np

from keras_fact.adaptation.candidate import EARLY_STATISTICS, Candidate, Candidates, get_baseline
from keras_fact.adaptation.network_fitter import NetworkFitter
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.pseudo_labels import create_labelers
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.selection import Assumption
from keras_fact.selection.evidence import UNTRAINED


def generate_self_trained(problem: Problem, candidates: Candidates) -> Iterator[Candidate]:
    """Yield a candidate for any class prior, and one for the given or the most likely prior."""
    task, baseline = problem.task, get_baseline(candidates).network
    if not (isinstance(task, Classification) and problem.recipe.steps) or task.has_reliable_teacher:
        return
    fitter = task.head_fitter if task.backbone else NetworkFitter(problem, task, baseline)
    if isinstance(fitter, NetworkFitter) and not fitter.trainer.can_train():
        return
    priors = task.class_prior, task.source_prior
    for labeler in create_labelers(task.spec.class_count, *priors, bool(task.backbone)):
        start = _select_start(task, candidates, labeler.assumption)
        network, history = fitter.fit_to_labels(start.network, labeler)
        name = f"self-training, {labeler.assumption}"
        yield Candidate(name, network, labeler.assumption, history)


def _select_start(
    task: Classification, candidates: Candidates, assumption: Assumption
) -> Candidate:
    """Return the untrained candidate whose statistics suit `assumption`."""
    untrained = [x for x in candidates.values() if x.assumption in UNTRAINED]
    if assumption == Assumption.GIVEN_PRIOR:
        return min(
            untrained, key=lambda x: np.abs(task.predict(x).class_prior - task.class_prior).sum()
        )
    if assumption != Assumption.ANY_PRIOR:
        return untrained[-1]
    baseline, early = untrained[0], candidates.get(EARLY_STATISTICS, untrained[0])
    old, new = task.predict(baseline), task.predict(early)
    changes_most = np.mean(new.classes != old.classes) > 0.5
    return early if changes_most or new.confidence > old.confidence else baseline
