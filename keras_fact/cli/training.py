"""The commands that train a model: `train`, `compare` and `adapt`."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_fact.adaptation import linear_probe
from keras_fact.adaptation.adapt import compare_without_source
from keras_fact.adaptation.compare import compare
from keras_fact.adaptation.frozen import probe
from keras_fact.adaptation.frozen.backbone import find_linear_head
from keras_fact.adaptation.recipe import Recipe, parse_method
from keras_fact.adaptation.tasks.setup import create_runner
from keras_fact.backend import distribution
from keras_fact.cli.inputs import Inputs, load_inputs
from keras_fact.cli.options import CLASSIFICATION, REGRESSION, SEGMENTATION, Options
from keras_fact.cli.output import OutputDirectory
from keras_fact.cli.report import render_report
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


def run_training(options: Options) -> None:
    """Run one of `TRAINERS` on all devices, and write its result from the chief."""
    options.require_flags(*_REQUIRED_FLAGS[options.command], "output")
    with distribution.all_devices_scope(use_workers=True):
        output = OutputDirectory(options)
        result = TRAINERS[options.command](options, output)
    print(f"\n{result.summarize()}", flush=True)
    if not distribution.is_chief():
        return
    output.write_result(result, render_report(options, result))
    if result.review_images and not options.support_set:
        action = "check" if result.is_decided else "decide"
        print(
            f"To {action} the choice, fill in the labels in {output.review_path}, and repeat this "
            f"command with --support_set={output.review_path}"
        )


def get_verbosity() -> int:
    return 1 if sys.stdout.isatty() else 2


def _train(options: Options, output: OutputDirectory) -> Result:
    if options.target:
        return _compare_methods(options, output, options.methods or output.get_started_methods())
    name = "+".join(options.methods or ["FACT"])
    objectives = parse_method(name)
    recipe = Recipe(**_get_training_settings(options))
    if options.support_set or options.class_prior or any(x.needs_target for x in objectives):
        options.require_flags("target")
    inputs = load_inputs(options, needs_trained_model=False)
    if inputs.task != CLASSIFICATION:
        return output.run_resumably(lambda backup: _train_task(options, inputs, name, backup))
    is_new = linear_probe.find_new_head(inputs.model)
    if is_new and find_linear_head(inputs.model) and not options.requests_gradient_steps:
        return output.run_resumably(lambda _: _fit_probe(inputs, recipe))
    model, history = output.run_resumably(
        lambda backup: recipe.train(inputs.model, inputs.sources, None, objectives, backup)
    )
    rows = [{"method": name, "training_accuracy": history["accuracy"][-1]}]
    return Result(inputs, model, rows, {name: history})


def _compare(options: Options, output: OutputDirectory) -> Result:
    return _compare_methods(options, output, options.methods or _COMPARED_METHODS[CLASSIFICATION])


def _adapt(options: Options, output: OutputDirectory) -> Result:
    settings = _get_training_settings(options)
    inputs = load_inputs(options, needs_trained_model=True)
    settings |= {"support_set": inputs.support_set, "class_prior": inputs.class_prior}
    settings["test"] = inputs.target if has_labels(inputs.target) else None
    comparison = output.run_resumably(
        lambda backup: compare_without_source(
            inputs.model, inputs.target, backup_dir=backup, **settings
        )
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


def _compare_methods(options: Options, output: OutputDirectory, methods: Sequence[str]) -> Result:
    settings = _get_training_settings(options)
    # Validate the flags before the images are read.
    Recipe(**settings)
    for method in methods:
        parse_method(method)
    inputs = load_inputs(dataclasses.replace(options, methods=methods), needs_trained_model=False)
    if options.command == "compare" and not options.methods:
        methods = _COMPARED_METHODS[inputs.task]
    settings |= {"support_set": inputs.support_set, "class_prior": inputs.class_prior}
    comparison = output.run_resumably(
        lambda backup: compare(
            inputs.model, inputs.sources, inputs.target, methods, backup_dir=backup, **settings
        )
    )
    return Result.from_comparison(inputs, comparison)


def _get_training_settings(options: Options) -> dict[str, Any]:
    names = "steps", "batch_size", "learning_rate", "from_logits", "seed"
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    return settings | {"verbose": get_verbosity()}


TRAINERS = {"train": _train, "compare": _compare, "adapt": _adapt}
