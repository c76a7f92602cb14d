"""From a problem to a comparison: generate the candidates, choose one, and score them all."""

from collections.abc import Sequence
from typing import Any

from keras_fact import selection
from keras_fact.adaptation.candidate import Candidate
from keras_fact.adaptation.candidates import GENERATORS, CandidateGenerator
from keras_fact.adaptation.candidates.fine_tuning import learn_support_set
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.problem import Problem


def generate_candidates(
    problem: Problem, generators: Sequence[CandidateGenerator] = GENERATORS
) -> dict[str, Candidate]:
    """Return the candidates by name. Each generator gets those of the generators before it."""
    candidates: dict[str, Candidate] = {}
    # Without a target, there is nothing to adapt the baseline to.
    for generate in generators[: 1 if problem.task.target is None else None]:
        for candidate in generate(problem, dict(candidates)):
            if candidates.setdefault(candidate.name, candidate) is not candidate:
                raise ValueError(f"Candidates need different names. Received: {candidate.name!r}")
    return candidates


def run_pipeline(
    problem: Problem, generators: Sequence[CandidateGenerator] = GENERATORS
) -> Comparison:
    """Compare the candidates of `generators`, the first of which gives the baseline."""
    task, compared = problem.task, generate_candidates(problem, generators)
    if task.target is None:
        (candidate,) = compared.values()
        scores = task.score_model(candidate.network, task.source_sample[:2])
        row = {"method": candidate.name} | {f"training_{k}": x for k, x in scores.items()}
        return Comparison([row], compared, {}, False, "There is no target.", task, compared)

    support_scores = task.support and list(map(task.score_support_set, compared.values()))
    choice = selection.choose_candidate(
        task.compute_unlabeled_gains(compared), support_scores, task.evidence_weight
    )
    candidates, kept = dict(compared), list(compared.values())[choice.candidate_index]
    estimates = task.estimate_accuracies(compared, kept)
    # The choice is final here, so no candidate is selected on the labels that it learns.
    if task.support and (refined := learn_support_set(problem, kept)):
        candidates[refined.name] = refined
        # Labels that it has learned can only show that it is worse.
        if task.score_support_set(refined) >= task.score_support_set(kept):
            # No label is left to score it on, so it keeps the estimate from before it learned them.
            estimates |= {refined.name: estimates[kept.name]} if estimates else {}
            kept = refined

    def create_row(candidate: Candidate) -> dict[str, Any]:
        name = candidate.name
        row: dict[str, Any] = {"method": name, **task.describe_candidate(candidate, compared)}
        if estimates:
            row["estimated_accuracy"] = estimates[name].value if name in estimates else None
        if task.support:
            columns = task.describe_support_score(candidate)
            row |= columns if name in compared else dict.fromkeys(columns)
        if problem.test is not None:
            row |= task.score_model(task.get_model(candidate), problem.test, exclude_support=True)
        return row

    rows = list(map(create_row, sorted(candidates.values(), key=lambda x: x is not kept)))
    reason = _describe_choice(choice, problem)
    return Comparison(rows, candidates, estimates, choice.is_decided, reason, task, compared)


def _describe_choice(choice: selection.Choice, problem: Problem) -> str:
    if problem.task.support:
        return f"It was chosen with the {problem.task.count_labels()} labels of the support set."
    if choice.is_decided:
        return "The evidence without labels supports it."
    return (
        "The choice is undecided: without labels, no candidate is clearly better. About "
        f"{problem.task.review_count} labeled images would decide it."
    )
