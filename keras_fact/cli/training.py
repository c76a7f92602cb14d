"""The commands that train a model: `train`, `compare` and `adapt`."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_fact.adaptation import checkpoints, tables
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.methods import parse_method
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.recipe import Recipe
from keras_fact.backend import distribution, read_json
from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import Options
from keras_fact.data.inputs import has_labels
from keras_fact.reporting.result_directory import METRICS_FILE, REVIEW_FILE, ResultDirectory
from keras_fact.reporting.result_files import publish_result
from keras_fact.selection import Verdict
from keras_fact_launcher import CLASSIFICATION, REGRESSION, SEGMENTATION

_COMPARED_METHODS = {
    CLASSIFICATION: ("MEC", "FACT+MEC", "SelfEnsembling", "CORAL", "DANN", "MCC"),
    SEGMENTATION: ("FACT", "MEC"),
    REGRESSION: ("FACT", "CORAL", "DANN"),
}
REQUIRED_FLAGS = {
    "train": ["source"],
    "compare": ["source", "target"],
    "adapt": ["model", "target"],
}
# No checkpoint depends on these.
_UNRECORDED_FLAGS = (
    "overwrite",
    "output",
    "support_set",
    "site",
    "min_accuracy",
    "review_count",
    "exit_code",
    "verbose",
)


def run_training(options: Options) -> None:
    """Run a command of `REQUIRED_FLAGS` on all devices, and write its result from the chief."""
    options.require_flags(*REQUIRED_FLAGS[options.command], "output")
    directory = ResultDirectory(Path(options.output or "").expanduser(), options.overwrite)
    is_chief, label_files = distribution.is_chief(), _list_label_files(options, directory)
    is_review = bool(options.support_set) or directory.path / REVIEW_FILE in label_files
    with contextlib.ExitStack() as stack:
        with distribution.all_devices_scope(use_workers=True):
            if is_chief and not (is_review or options.site):
                directory.check_no_result()
            training_options = _add_started_methods(options, directory)
            inputs = _load_training_inputs(training_options, label_files)
            fingerprint, is_reused = _create_fingerprint(options, inputs), False
            if is_chief:
                stack.enter_context(directory.acquire_lock())
                is_reused = directory.check_run(fingerprint, is_review, bool(options.site))
            train = functools.partial(_compare_candidates, training_options, inputs)
            if distribution.get_worker_count() > 1:
                # Only the chief can read the directory, and all workers must run the same steps.
                result = train(None)
            elif not is_reused:
                result = directory.run_resumably(train, fingerprint)
        if is_reused:
            print(f"Keeping the finished result in {directory.path}")
            return
        print(_format_table(result), result.summarize(), sep="", flush=True)
        if is_chief:
            metrics = publish_result(result, directory, fingerprint, options.review_count)
            print(*_describe_result(options, directory.path, metrics), sep="\n")


def _list_label_files(options: Options, directory: ResultDirectory) -> list[Path]:
    """Return the labels of earlier rounds on this target. Other workers could not read them."""
    recorded = read_json(directory.path / METRICS_FILE).get("fingerprint", {})
    is_same_target = options.target and recorded.get("target") == options.target
    is_alone = distribution.get_worker_count() == 1
    return directory.list_label_files() if is_same_target and is_alone else []


def _format_table(result: Comparison) -> str:
    """Return the candidates, without the columns that only the report explains."""
    rows = [
        {k: v for k, v in row.items() if not k.startswith(("target_", "support_accuracy"))}
        for row in result.rows
    ]
    return tables.format_table(rows)


def _describe_result(options: Options, path: Path, metrics: dict[str, Any]) -> Iterator[str]:
    """Yield where the result is, and what to do next."""
    if accuracies := metrics["source_accuracies"]:
        yield f"Accuracy on the source, before adaptation: {accuracies['source']:.0%}."
    model, review = str(path / "model.keras"), str(path / REVIEW_FILE)
    yield f"Wrote {model} and {path / 'report.html'}."
    if metrics["verdict"] == Verdict.DEPLOY:
        command = Options("predict", target=options.target, model=model, root=options.root)
        yield f"Next, serve it, or run:\n  {command.format_command()}"
    elif (count := metrics["review_count"]) and metrics["verdict"] != Verdict.KEEP:
        action = f"label {count} images in the report, save them as {review}"
        if metrics["task"] == SEGMENTATION:
            action = f"add the {count} images of {review} and their masks to a directory"
            review = options.support_set or "DIRECTORY"
        command = dataclasses.replace(options, support_set=review, overwrite=False)
        yield f"Next, {action}, and run:\n  {command.format_command()}"


def _add_started_methods(options: Options, directory: ResultDirectory) -> Options:
    """Add the default methods of version 0.5.1, if `train` resumes a run that it started."""
    is_default = options.command == "train" and options.target and not options.methods
    if is_default and not options.overwrite and "inputs" in directory.read_unfinished_run():
        return dataclasses.replace(options, methods=("MEC", "FACT+MEC"))
    return options


def _load_training_inputs(options: Options, label_files: list[Path]) -> Inputs:
    """Validate the flags, and then read the model and the images."""
    if options.command == "adapt":
        return load_inputs(options, True, label_files)
    objectives = [x for method in options.methods or () for x in parse_method(method)]
    if options.support_set or options.class_prior or any(x.needs_target for x in objectives):
        options.require_flags("target")
    # Any methods select the default model for gradient steps.
    methods = options.methods or _get_default_methods(options, CLASSIFICATION)
    return load_inputs(dataclasses.replace(options, methods=methods), False, label_files)


def _create_fingerprint(options: Options, inputs: Inputs) -> checkpoints.Fingerprint:
    flags = {k: v for k, v in dataclasses.asdict(options).items() if k not in _UNRECORDED_FLAGS}
    flags |= {"scale": options.scale or 1.0, "batch_size": options.batch_size or 32}
    is_labeled = inputs.target is not None and has_labels(inputs.target)
    hashes = checkpoints.hash_inputs(
        inputs.model, inputs.model.get_weights(), inputs.sources or None, inputs.target, is_labeled
    )
    return json.loads(json.dumps(flags | hashes | {"classes": inputs.class_names}))


def _compare_candidates(options: Options, inputs: Inputs, backup_dir: Path | None) -> Comparison:
    default_steps = None if options.command == "adapt" else Recipe.steps
    methods = options.methods or _get_default_methods(options, inputs.task)
    if options.requests_gradient_steps and not options.target:
        methods = methods or ["FACT"]
    problem = create_problem(
        inputs.model,
        inputs.sources or None,
        inputs.target,
        methods,
        support_set=inputs.support_set,
        class_prior=inputs.class_prior,
        steps=default_steps if options.steps is None else options.steps,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        test=inputs.target if options.target and has_labels(inputs.target) else None,
        from_logits=options.from_logits,
        seed=options.seed,
        backup_dir=backup_dir,
        foundation_model=options.foundation_model,
        min_accuracy=options.min_accuracy,
        verbose=2 * options.verbose,
    )
    return run_pipeline(problem)


def _get_default_methods(options: Options, task: str) -> tuple[str, ...]:
    return _COMPARED_METHODS[task] if options.command == "compare" else ()
