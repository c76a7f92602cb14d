"""A plain `fit` with `MEC()` on the label-shift suite, with and without the guard."""

import functools
import itertools
from pathlib import Path

import keras

import keras_fact as kf
from tools.records import Record
from tools.suite import scenarios, source_models
from tools.tables.runs import RunConfig, Runs, compute_scores

_CACHE_DIR = Path("build/suite")
_STEPS, _BATCH_SIZE, _LEARNING_RATE = 256, 32, 5e-4


def generate_runs(config: RunConfig) -> Runs:
    """A run's `gain` is in points over the unchanged model."""
    steps = config.steps or _STEPS
    load_scenario = functools.partial(
        scenarios.load_scenario, data_dir=config.data_dir, cache_dir=_CACHE_DIR
    )

    # Tracing takes longer than a run, so the scenarios of one source share a trainer.
    @functools.lru_cache(maxsize=2)
    def create_trainer(source_name: str, guard: bool) -> tuple[keras.Model, kf.Trainer, list]:
        source = load_scenario(scenarios.Scenario(source_name, source_name, scenarios.NO_SHIFT, 0))[
            0
        ]
        assert source
        model = source_models.load_source_model(source_name, source, _CACHE_DIR, 0)
        trainer = kf.Trainer(kf.convert(model, source), [kf.objectives.MEC()], guard=guard)
        schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(keras.optimizers.Adam(schedule), loss)
        trainer.build((None, *source[0].shape[1:]))
        trainer.optimizer.build(trainer.trainable_variables)
        variables = *trainer.variables, *trainer.optimizer.variables
        return model, trainer, [(x, x.numpy()) for x in variables]

    def run_fit(scenario: scenarios.Scenario, guard: bool) -> Record:
        model, trainer, initial_state = create_trainer(scenario.source, guard)
        for variable, value in initial_state:
            variable.assign(value)
        source, target, test, _ = load_scenario(scenario)
        batches = kf.data.pair(source, target, _BATCH_SIZE, seed=scenario.seed).repeat()
        trainer.fit(batches, steps_per_epoch=steps, verbose=0)
        before, after = (compute_scores(x, test) for x in (model, trainer.classifier))
        return after | {"gain": round(after["accuracy"] - before["accuracy"], 1)}

    ordered = sorted(scenarios.generate_scenarios(config.seed), key=lambda x: x.source)
    for scenario, guard in itertools.product(ordered, (True, False)):
        if scenario.source != scenarios.PRETRAINED:
            settings = {
                "task": f"{scenario.source} to {scenario.target}",
                "scenario": scenario.mix,
                "method": f"guard={guard}",
                "steps": steps,
            }
            yield settings, functools.partial(run_fit, scenario, guard)
