"""From a problem to a comparison: generate the candidates, choose one, and score them all."""

from collections.abc import Sequence
from typing import Any, cast

import keras

from keras_fact import selection
from keras_fact.adaptation.candidate import Candidate, Candidates, get_baseline
from keras_fact.adaptation.candidates import GENERATORS, CandidateGenerator
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.adaptation.teacher import create_teacher_problem
from keras_fact.backend import progress
from keras_fact.scoring.neighbors import find_neighbors
from keras_fact.selection import Assumption, Predictions, Verdict, choice, evidence

_NO_TARGET = "There is no target, so nothing is known about a new domain."


def generate_candidates(
    problem: Problem, generators: Sequence[CandidateGenerator] = GENERATORS
) -> dict[str, Candidate]:
    """Return the candidates by name. Each generator gets those of the generators before it."""
    task, candidates = problem.task, dict[str, Candidate]()
    # Without a target, there is nothing to adapt the baseline to.
    for index, generate in enumerate(generators[: 1 if task.target is None else None]):
        if index == 1 and problem.foundation_model is not None:
            _add_teacher(problem, problem.foundation_model, get_baseline(candidates))
        for candidate in generate(problem, dict(candidates)):
            if candidates.setdefault(candidate.name, candidate) is not candidate:
                raise ValueError(f"Candidates need different names. Received: {candidate.name!r}")
    return candidates


def run_pipeline(
    problem: Problem, generators: Sequence[CandidateGenerator] = GENERATORS
) -> Comparison:
    """Compare the candidates of `generators`, the first of which gives the baseline."""
    task, candidates = problem.task, generate_candidates(problem, generators)
    progress.start_stage("Scoring the candidates")
    if task.target is None:
        (candidate,) = candidates.values()
        scores = task.score_model(candidate.network, task.source_sample[:2])
        row = {"method": candidate.name} | {f"training_{k}": x for k, x in scores.items()}
        return Comparison([row], candidates, {}, False, Verdict.LABEL_MORE, _NO_TARGET, task)

    index, is_decided = selection.choose_candidate(
        task.compute_unlabeled_gains(candidates),
        task.support and list(map(task.score_support_set, candidates.values())),
        [x.held_out is not None for x in candidates.values()],
    )
    kept, estimates = list(candidates.values())[index], task.estimate_accuracies(candidates)

    def create_row(candidate: Candidate) -> dict[str, Any]:
        name = candidate.name
        row: dict[str, Any] = {"method": name}
        if estimates:
            row["estimated_accuracy"] = estimates[name].value if name in estimates else None
        if task.support:
            row |= task.describe_support_score(candidate)
        row |= task.describe_candidate(candidate, candidates)
        if problem.test is not None:
            row |= task.score_model(task.get_model(candidate), problem.test, exclude_support=True)
        return row

    rows = list(map(create_row, sorted(candidates.values(), key=lambda x: x is not kept)))
    verdict, reason = _judge(problem, candidates, kept, is_decided, estimates.get(kept.name))
    return Comparison(rows, candidates, estimates, is_decided, verdict, reason, task)


def _judge(
    problem: Problem,
    candidates: Candidates,
    kept: Candidate,
    is_decided: bool,
    estimate: selection.AccuracyEstimate | None,
) -> tuple[Verdict, str]:
    """Return the verdict on `kept`, and the sentences that explain it and the choice."""
    task, baseline = problem.task, get_baseline(candidates)
    if task.has_collapsed(kept):
        return Verdict.LABEL_MORE, "Every candidate gives almost the whole target one class."
    is_in_use = kept is baseline and not task.is_new
    if task.support:
        gains = None if is_in_use else task.compute_support_gains(kept, baseline)
        verdict, reason = selection.decide_verdict(gains, estimate, problem.min_accuracy)
        return verdict, f"It was chosen with {task.count_labels()} labels. {reason}"
    if is_decided and is_in_use and len(candidates) > 1 and problem.min_accuracy is None:
        return Verdict.KEEP, "No candidate changes its predictions."
    if is_decided:
        return Verdict.LABEL_MORE, "The evidence without labels supports it, but cannot prove it."
    if task.has_collapsed(baseline):
        return Verdict.LABEL_MORE, f"{baseline.name!r} gives almost the whole target one class."
    return Verdict.LABEL_MORE, (
        "The choice is undecided: without labels, no candidate is clearly better. About "
        f"{task.review_count} labeled images would decide it."
    )


def _add_teacher(problem: Problem, model: str | keras.Model, baseline: Candidate) -> None:
    """Run this pipeline on the foundation `model`, and give the task its predictions."""
    task = cast(Classification, problem.task)
    result = run_pipeline(create_teacher_problem(problem, task, model))
    own_task = cast(Classification, result.task)

    def predict(candidate: Candidate) -> Predictions:
        probabilities, features = own_task.predictor.predict(candidate.network, task.target_sample)
        empty, neighbors = probabilities[:0], find_neighbors(features)
        return Predictions(candidate.assumption, probabilities, empty, neighbors)

    predictions = {name: predict(x) for name, x in result.candidates.items()}
    reference = evidence.find_reference(list(predictions.values()))
    is_reliable = choice.is_teacher_reliable(reference, task.predict(baseline))
    assumption = Assumption.FOUNDATION_MODEL if is_reliable else Assumption.SOURCE_PRIOR
    task.teacher = predictions[result.recommended]._replace(assumption=assumption)
