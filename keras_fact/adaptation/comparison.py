"""The result of comparing candidates: a table, a recommendation, and the images to label."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_fact import selection, validation
from keras_fact.adaptation.candidates import Candidate, Factory
from keras_fact.adaptation.checkpoints import History
from keras_fact.adaptation.confidence import calibrate_in_place
from keras_fact.adaptation.tables import format_table
from keras_fact.adaptation.target import Target
from keras_fact.models import OutputSpec
from keras_fact.scoring import metrics, validators
from keras_fact.selection import AccuracyEstimate, Assumption, estimates
from keras_fact.selection.evidence import UNTRAINED

REVIEW_COUNT = 20


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table, followed by the reason for the choice.

    Attributes:
        rows: The table, with the recommended candidate first.
        candidates: All candidates by name, with the baseline first.
        estimates: The accuracies of the recommended and the untrained ones, estimated without
            labels. Empty without self-training.
        is_decided: Whether labels or evidence support the choice.
        reason: A sentence that says which.
        target: The sample on which they were compared.
        compared_classes: Their `(candidates, images)` predictions for it, before any support set.
        predict_outputs: Runs a candidate on images, through any cache of features.
    """

    rows: list[dict[str, Any]]
    candidates: dict[str, Candidate]
    estimates: dict[str, AccuracyEstimate]
    is_decided: bool
    reason: str
    target: Target
    compared_classes: np.ndarray
    predict_outputs: metrics.PredictFunction

    @property
    def recommended(self) -> str:
        """The name of the model to deploy. No label outside the support set affects it."""
        return self.rows[0]["method"]

    @property
    def models(self) -> dict[str, keras.Model]:
        return {name: candidate.model for name, candidate in self.candidates.items()}

    @property
    def histories(self) -> dict[str, History]:
        return {name: x.history for name, x in self.candidates.items()}

    def select_review_indices(self, count: int = REVIEW_COUNT, seed: int = 0) -> np.ndarray:
        """Return up to `count` distinct indices into the target, in the order in which it was read.

        They are a random draw, mostly of images on which the candidates disagree.
        """
        validation.check_positive_integer("count", count)
        probabilities = selection.compute_review_probabilities(self.compared_classes, count)
        rows = selection.draw_review_rows(probabilities, np.random.default_rng(seed))
        return self.target.indices[rows]

    def get_review_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return the inverse of each one's probability in the draw that gave `indices`."""
        probabilities = selection.compute_review_probabilities(self.compared_classes, len(indices))
        by_index = dict(zip(self.target.indices.tolist(), probabilities, strict=True))
        return np.array([1 / by_index[index] for index in indices])

    def __repr__(self) -> str:
        return f"{format_table(self.rows)}Recommended: {self.recommended}. {self.reason}"


def create_comparison(
    candidates: dict[str, Candidate],
    factory: Factory,
    target: Target,
    test: Any = None,
    class_names: Sequence[str] | None = None,
) -> Comparison:
    """Choose among `candidates`, the baseline first, and score them on any `test`."""
    support, rule = target.support_set, selection.Rule.load(factory.constants_prefix)
    compared = [x.predictions for x in candidates.values()]
    choice, support_accuracies = selection.choose_without_labels(compared, rule), {}
    if support:
        probabilities = np.stack([x.support_probabilities for x in candidates.values()])
        choice = selection.choose_with_labels(probabilities, support.labels, choice, rule)
        accuracies = np.mean(probabilities.argmax(axis=2) == support.labels, axis=1)
        support_accuracies = dict(zip(candidates, accuracies.tolist(), strict=True))
    kept = list(candidates)[choice.candidate_index]
    # The choice is final here, so no candidate is selected on the labels that it learns.
    if refined := factory.refine_candidate(kept, candidates[kept]):
        candidates = candidates | {(kept := f"{kept}, with the support set"): refined}

    estimated = {}
    if any(x.assumption == Assumption.ANY_PRIOR for x in compared):
        regressions = estimates.load_regressions(factory.constants_prefix)
        for name, candidate in candidates.items():
            if name == kept or candidate.predictions.assumption in UNTRAINED:
                estimated[name] = estimates.estimate_without_labels(
                    candidate.predictions, compared, regressions
                )
        if choice.candidate_index:
            model = candidates[kept].model
            spec, accuracy = OutputSpec.from_model(model), estimated[kept].value
            calibrate_in_place(model, spec, target.images, accuracy, factory.predict_outputs)

    def create_row(name: str) -> dict[str, Any]:
        model, predictions, *_ = candidates[name]
        row: dict[str, Any] = {"method": name}
        warped = predictions.warped_probabilities
        row |= validators.compute_target_scores(predictions.probabilities[: len(warped)], warped)
        row["changed_share"] = float(np.mean(predictions.classes != compared[0].classes))
        if estimated:
            row["estimated_accuracy"] = estimated[name].value if name in estimated else None
        if support:
            row["support_accuracy"] = support_accuracies.get(name)
        if test is not None:
            excluded = support.images if support else ()
            score = metrics.score_model(
                model, test, None, class_names, excluded, factory.predict_outputs
            )
            scores = {"accuracy": score.accuracy, "loss": score.loss}
            row |= scores if score.image_counts.any() else dict.fromkeys(scores)
        return row

    rows = [create_row(name) for name in sorted(candidates, key=lambda name: name != kept)]
    reason = _describe_choice(choice, len(support.labels) if support else 0)
    classes = np.stack([x.classes for x in compared])
    return Comparison(
        rows,
        candidates,
        estimated,
        choice.is_decided,
        reason,
        target,
        classes,
        factory.predict_outputs,
    )


def _describe_choice(choice: selection.Choice, label_count: int) -> str:
    if label_count:
        return f"It was chosen with the {label_count} labels of the support set."
    if choice.is_decided:
        return "The evidence without labels supports it."
    return (
        "The choice is undecided: without labels, no candidate is clearly better. About "
        f"{REVIEW_COUNT} labeled images would decide it."
    )
