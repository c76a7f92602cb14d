"""The commands that train a model: `train`, `compare` and `adapt`."""

import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path

from keras_fact.adaptation import checkpoints
from keras_fact.adaptation.methods import parse_method
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.recipe import Recipe
from keras_fact.backend import distribution
from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import CLASSIFICATION, REGRESSION, SEGMENTATION, Options
from keras_fact.cli.output import write_result
from keras_fact.cli.result_directory import ResultDirectory
from keras_fact.cli.results import Result
from keras_fact.data.inputs import has_labels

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
_UNRECORDED_FLAGS = ("overwrite", "output", "support_set", "site")


def run_training(options: Options) -> None:
    """Run a command of `REQUIRED_FLAGS` on all devices, and write its result from the chief."""
    options.require_flags(*REQUIRED_FLAGS[options.command], "output")
    directory = ResultDirectory(Path(options.output or "").expanduser(), options.overwrite)
    is_chief, is_review = distribution.is_chief(), bool(options.support_set)
    with contextlib.ExitStack() as stack:
        with distribution.all_devices_scope(use_workers=True):
            if is_chief and not (is_review or options.site):
                directory.check_no_result()
            training_options = _add_started_methods(options, directory)
            inputs = _load_training_inputs(training_options)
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
        print(f"\n{result.summarize()}", flush=True)
        if is_chief:
            _publish_result(options, result, directory, fingerprint)


def get_verbosity() -> int:
    return 1 if sys.stdout.isatty() else 2


def _add_started_methods(options: Options, directory: ResultDirectory) -> Options:
    """Add the default methods of version 0.5.1, if `train` resumes a run that it started."""
    is_default = options.command == "train" and options.target and not options.methods
    if is_default and not options.overwrite and "inputs" in directory.read_unfinished_run():
        return dataclasses.replace(options, methods=("MEC", "FACT+MEC"))
    return options


def _load_training_inputs(options: Options) -> Inputs:
    """Validate the flags, and then read the model and the images."""
    if options.command == "adapt":
        return load_inputs(options, needs_trained_model=True)
    objectives = [x for method in options.methods or () for x in parse_method(method)]
    if options.support_set or options.class_prior or any(x.needs_target for x in objectives):
        options.require_flags("target")
    # Any methods select the default model for gradient steps.
    methods = options.methods or _get_default_methods(options, CLASSIFICATION)
    return load_inputs(dataclasses.replace(options, methods=methods), needs_trained_model=False)


def _create_fingerprint(options: Options, inputs: Inputs) -> checkpoints.Fingerprint:
    flags = {k: v for k, v in dataclasses.asdict(options).items() if k not in _UNRECORDED_FLAGS}
    flags |= {"scale": options.scale or 1.0, "batch_size": options.batch_size or 32}
    is_labeled = inputs.target is not None and has_labels(inputs.target)
    hashes = checkpoints.hash_inputs(
        inputs.model, inputs.model.get_weights(), inputs.sources or None, inputs.target, is_labeled
    )
    return json.loads(json.dumps(flags | hashes | {"classes": inputs.class_names}))


def _publish_result(
    options: Options,
    result: Result,
    directory: ResultDirectory,
    fingerprint: checkpoints.Fingerprint,
) -> None:
    review_name = directory.select_review_name()
    with directory.stage_result(result.to_metrics(), fingerprint, bool(options.target)) as staging:
        write_result(options, result, staging, review_name)
    if result.review_images and not options.support_set:
        action, path = (
            "check" if result.comparison.is_decided else "decide",
            directory.path / review_name,
        )
        print(
            f"To {action} the choice, fill in the labels in {path}, and repeat this command with "
            f"--support_set={path}"
        )


def _compare_candidates(options: Options, inputs: Inputs, backup_dir: Path | None) -> Result:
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
        verbose=get_verbosity(),
    )
    return Result.from_comparison(inputs, run_pipeline(problem))


def _get_default_methods(options: Options, task: str) -> tuple[str, ...]:
    return _COMPARED_METHODS[task] if options.command == "compare" else ()
