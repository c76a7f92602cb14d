"""`keras-fact check`: whether the target differs from the source, and what that costs."""

import dataclasses
import sys
from typing import Any

from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import Options
from keras_fact.cli.output import write_scores
from keras_fact.evaluation import detect_shift, estimate_accuracy
from keras_fact.evaluation.shift import SIGNIFICANCE_LEVEL
from keras_fact.scoring.metrics import score_model
from keras_fact.selection import Verdict, decide_verdict
from keras_fact_launcher import CLASSIFICATION

# The codes 1 and 2 mean an error and a wrong usage.
_FAILURE_CODE = 3
# Without `--min_accuracy`, the target may be this far below the source.
_MAX_ACCURACY_LOSS = 0.1


def run_check(options: Options) -> None:
    options.require_flags("model", "source", "target")
    inputs = load_inputs(options, needs_trained_model=True)
    if inputs.task != CLASSIFICATION:
        raise ValueError(
            f"`check` needs a classifier. For a {inputs.task}, run `adapt` or `evaluate`."
        )
    with write_scores(options, "check.json") as scores:
        scores |= _compute_scores(options, inputs)
    if options.exit_code and scores["verdict"] != Verdict.KEEP:
        sys.exit(_FAILURE_CODE)


def _compute_scores(options: Options, inputs: Inputs) -> dict[str, Any]:
    model, from_logits = inputs.model, inputs.from_logits
    shift = detect_shift(
        model, inputs.sources, inputs.target, from_logits=from_logits, seed=options.seed
    )
    is_shifted = shift.p_value <= SIGNIFICANCE_LEVEL
    finding = "The target differs from the source" if is_shifted else "No shift was found"
    print(f"{finding}: p = {shift.p_value:.3f}, effect size {shift.effect_size:.2f} of 1")
    source_accuracy = score_model(model, inputs.sources, from_logits).accuracy
    print(f"Accuracy on the source: {source_accuracy:.0%}", flush=True)
    estimate = estimate_accuracy(
        model,
        inputs.target,
        inputs.sources,
        support_set=inputs.support_set,
        foundation_model=options.foundation_model,
        from_logits=from_logits,
        verbose=2 * options.verbose,
        steps=options.steps,
    )
    basis = "the support set" if options.support_set else "no target label"
    print(f"Accuracy on the target, estimated with {basis}: {estimate}")
    min_accuracy = options.min_accuracy or max(source_accuracy - _MAX_ACCURACY_LOSS, 0)
    verdict, reason = decide_verdict(None, estimate, min_accuracy)
    if is_shifted and not options.support_set:
        verdict, reason = Verdict.LABEL_MORE, "After a shift, only labels show the accuracy."
    print(f"Verdict: {verdict}. {reason}")
    if verdict != Verdict.KEEP:
        adapt = dataclasses.replace(options, command="adapt", output="result", exit_code=False)
        print(f"Next, run:\n  {adapt.format_command()}")
    accuracies = {"source_accuracy": source_accuracy, "target_accuracy": estimate._asdict()}
    return {"verdict": verdict} | shift._asdict() | accuracies
