"""The commands."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_fact.adaptation import tables
from keras_fact.adaptation.problem import create_problem
from keras_fact.backend import distribution, read_json
from keras_fact.cli import check, predict, training
from keras_fact.cli.inputs import LABEL_ADVICE, Inputs, load_inputs
from keras_fact.cli.options import Options
from keras_fact.cli.output import write_scores
from keras_fact.data.inputs import has_labels
from keras_fact.experiments import demo
from keras_fact.reporting.result_directory import METRICS_FILE
from keras_fact.scoring.metrics import score_model
from keras_fact_launcher import CLASSIFICATION


def run_sites(sites: Sequence[Options]) -> None:
    for options in sites:
        if options.site:
            print(f"\nSite: {options.site}", flush=True)
        run_command(options)


def run_command(options: Options) -> None:
    """Run a command. Of several workers, all train, and the chief alone does anything else."""
    keras.utils.set_random_seed(options.seed)
    if options.command in training.REQUIRED_FLAGS:
        training.run_training(options)
    elif distribution.is_chief():
        is_demo = options.command == "demo"
        with (
            contextlib.nullcontext()
            if is_demo
            else distribution.all_devices_scope(use_workers=False)
        ):
            COMMANDS[options.command](options)
    else:
        print(f"Only the chief of TF_CONFIG runs `{options.command}`, and this is another task.")


def run_evaluate(options: Options) -> None:
    options.require_flags("model", "target")
    inputs = load_inputs(options, needs_trained_model=True)
    if not has_labels(inputs.target):
        raise ValueError(f"{options.target} has no labels. {LABEL_ADVICE[inputs.task]}")
    metrics = read_json(Path(options.output, METRICS_FILE).expanduser()) if options.output else {}
    with write_scores(
        options, "evaluation.json" if "methods" in metrics else METRICS_FILE
    ) as scores:
        scores |= _score_classes(inputs) if inputs.task == CLASSIFICATION else _score_task(inputs)
        scores["class_names"] = inputs.class_names


def _score_task(inputs: Inputs) -> dict[str, Any]:
    task = create_problem(inputs.model, None, None, from_logits=inputs.from_logits).task
    scores = task.score_model(task.model, inputs.target)
    print(tables.format_table([scores]), end="")
    return scores


def _score_classes(inputs: Inputs) -> dict[str, Any]:
    score = score_model(inputs.model, inputs.target, inputs.from_logits)
    if not score.image_counts.any():
        raise ValueError("The model has learned every label of --target. Label other images.")
    counts = zip(inputs.class_names, score.image_counts, score.correct_counts, strict=True)
    rows = [
        {"class": name, "images": int(count), "accuracy": float(correct / count) if count else None}
        for name, count, correct in counts
    ]
    print(tables.format_table(rows), end="")
    print(f"Accuracy {score.accuracy:.1%}, loss {score.loss:.3f}, with the target's statistics")
    return {"accuracy": score.accuracy, "loss": score.loss, "classes": rows}


def run_demo(options: Options) -> None:
    output_directory = Path(options.output or "demo_output").expanduser()
    scores = demo.run_demo(
        output_directory, options.steps or demo.STEPS, options.seed, 2 * options.verbose
    )
    print("Accuracy on UCI digits that were held out from adaptation:")
    print(*(f"  {name:<12}{accuracy:>7.1%}" for name, accuracy in scores.items()), sep="\n")
    print(f"The adapted model is in {output_directory / 'saved_model'}")


COMMANDS = {
    "check": check.run_check,
    **dict.fromkeys(training.REQUIRED_FLAGS, training.run_training),
    "predict": predict.run_predict,
    "evaluate": run_evaluate,
    "demo": run_demo,
}
