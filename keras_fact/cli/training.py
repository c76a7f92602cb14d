"""The commands that train a model: `train`, `compare` and `adapt`."""

import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import Any

from keras_fact.adaptation import checkpoints, linear_probe
from keras_fact.adaptation.adapt import compare_without_source
from keras_fact.adaptation.compare import compare
from keras_fact.adaptation.frozen import probe
from keras_fact.adaptation.frozen.backbone import find_linear_head
from keras_fact.adaptation.recipe import Recipe, parse_method
from keras_fact.adaptation.tasks.setup import create_runner
from keras_fact.backend import distribution
from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import CLASSIFICATION, REGRESSION, SEGMENTATION, Options
from keras_fact.cli.output import write_result
from keras_fact.cli.result_directory import ResultDirectory
from keras_fact.cli.results import Result
from keras_fact.data.inputs import has_labels
from keras_fact.models import OutputSpec

_COMPARED_METHODS = {
    CLASSIFICATION: ("MEC", "FACT+MEC", "SelfEnsembling", "CORAL", "DANN", "MCC"),
    SEGMENTATION: ("FACT", "MEC"),
    REGRESSION: ("FACT", "CORAL", "DANN"),
}
_REQUIRED_FLAGS = {
    "train": ["source"],
    "compare": ["source", "target"],
    "adapt": ["model", "target"],
}
# No checkpoint depends on these.
_UNRECORDED_FLAGS = ("overwrite", "output", "support_set", "site")


def run_training(options: Options) -> None:
    """Run one of `TRAINERS` on all devices, and write its result from the chief."""
    options.require_flags(*_REQUIRED_FLAGS[options.command], "output")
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
            train = functools.partial(TRAINERS[options.command], training_options, inputs)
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
    Recipe(**_get_training_settings(options))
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
        action, path = "check" if result.is_decided else "decide", directory.path / review_name
        print(
            f"To {action} the choice, fill in the labels in {path}, and repeat this command with "
            f"--support_set={path}"
        )


def _train(options: Options, inputs: Inputs, backup_dir: Path | None) -> Result:
    if options.target:
        return _compare(options, inputs, backup_dir)
    name = "+".join(options.methods or ["FACT"])
    if inputs.task != CLASSIFICATION:
        return _train_task(options, inputs, name, backup_dir)
    recipe = Recipe(**_get_training_settings(options))
    is_new = linear_probe.find_new_head(inputs.model)
    if is_new and find_linear_head(inputs.model) and not options.requests_gradient_steps:
        return _fit_probe(inputs, recipe)
    model, history = recipe.train(
        inputs.model, inputs.sources, None, parse_method(name), backup_dir
    )
    rows = [{"method": name, "training_accuracy": history["accuracy"][-1]}]
    return Result(inputs, model, rows, {name: history})


def _adapt(options: Options, inputs: Inputs, backup_dir: Path | None) -> Result:
    settings = _get_training_settings(options)
    settings |= {"support_set": inputs.support_set, "class_prior": inputs.class_prior}
    settings["test"] = inputs.target if has_labels(inputs.target) else None
    comparison = compare_without_source(
        inputs.model, inputs.target, backup_dir=backup_dir, **settings
    )
    return Result.from_comparison(inputs, comparison)


def _train_task(options: Options, inputs: Inputs, name: str, backup_dir: Path | None) -> Result:
    spec, settings = (
        OutputSpec.from_model(inputs.model, inputs.from_logits),
        _get_training_settings(options),
    )
    runner = create_runner(
        inputs.model, spec, inputs.sources, None, backup_dir=backup_dir, **settings
    )
    model = runner.train(name, parse_method(name))
    scores = runner.task.score_model(model, inputs.sources)
    rows = [{"method": name} | {f"training_{key}": value for key, value in scores.items()}]
    return Result(inputs, model, rows, runner.histories)


def _fit_probe(inputs: Inputs, recipe: Recipe) -> Result:
    backbone, sampler = probe.create_backbone(inputs.model, inputs.sources, recipe)
    accuracy = probe.fit_probe(backbone, probe.extract_sources(backbone, sampler))
    rows = [{"method": "linear probe", "training_accuracy": accuracy}]
    return Result(inputs, backbone.model, rows, histories={})


def _compare(options: Options, inputs: Inputs, backup_dir: Path | None) -> Result:
    methods = options.methods or _get_default_methods(options, inputs.task)
    settings = _get_training_settings(options)
    settings |= {"support_set": inputs.support_set, "class_prior": inputs.class_prior}
    comparison = compare(
        inputs.model, inputs.sources, inputs.target, methods, backup_dir=backup_dir, **settings
    )
    return Result.from_comparison(inputs, comparison)


def _get_default_methods(options: Options, task: str) -> tuple[str, ...]:
    return _COMPARED_METHODS[task] if options.command == "compare" else ()


def _get_training_settings(options: Options) -> dict[str, Any]:
    names = "steps", "batch_size", "learning_rate", "from_logits", "seed"
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    return settings | {"verbose": get_verbosity()}


TRAINERS = {"train": _train, "compare": _compare, "adapt": _adapt}
