"""`keras-fact check`: whether the target differs from the source, and what that costs."""

from typing import Any

from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import CLASSIFICATION, Options
from keras_fact.cli.output import write_scores
from keras_fact.evaluation import detect_shift, estimate_accuracy
from keras_fact.evaluation.shift import SIGNIFICANCE_LEVEL
from keras_fact.scoring.metrics import score_model


def run_check(options: Options) -> None:
    options.require_flags("model", "source", "target")
    inputs = load_inputs(options, needs_trained_model=True)
    if inputs.task != CLASSIFICATION:
        raise ValueError(
            f"`check` needs a classifier. For a {inputs.task}, run `adapt` or `evaluate`."
        )
    with write_scores(options, "check.json") as scores:
        scores |= _compute_scores(options, inputs)


def _compute_scores(options: Options, inputs: Inputs) -> dict[str, Any]:
    model, from_logits = inputs.model, inputs.from_logits
    shift = detect_shift(
        model, inputs.sources, inputs.target, from_logits=from_logits, seed=options.seed
    )
    is_shifted = shift.p_value <= SIGNIFICANCE_LEVEL
    verdict = "The target differs from the source" if is_shifted else "No shift was found"
    print(f"{verdict}: p = {shift.p_value:.3f}, effect size {shift.effect_size:.2f} of 1")
    source_accuracy = score_model(model, inputs.sources, from_logits).accuracy
    print(f"Accuracy on the source: {source_accuracy:.0%}", flush=True)
    estimate = estimate_accuracy(
        model,
        inputs.target,
        inputs.sources,
        support_set=inputs.support_set,
        from_logits=from_logits,
        steps=options.steps,
    )
    basis = "the support set" if options.support_set else "no target label"
    print(f"Accuracy on the target, estimated with {basis}: {estimate}")
    accuracies = {"source_accuracy": source_accuracy, "target_accuracy": estimate._asdict()}
    return shift._asdict() | accuracies
