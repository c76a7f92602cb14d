"""Runs the label-shift suite, fits the choice to its tuning pairs, and records its scores.

    python -m tools.label_shift --data_dir=DIR run     # The tuning pairs; --held_out for the rest.
    python -m tools.label_shift fit                    # Writes selection/rule.json.
    python -m tools.label_shift fit-estimates          # Writes selection/estimates.json.
    python -m tools.label_shift --data_dir=DIR record  # Appends to --results.

`run` saves each run's predictions in `--cache_dir`, and skips those that are there, so it can be
interrupted. The other commands score those files. ResNet pairs need the `vision` extra.
"""

import json
import re
from pathlib import Path

from absl import app, flags

from tools import environment, records
from tools.options import DATA_DIR, ONLY, RESULTS

CACHE_DIR = flags.DEFINE_string("cache_dir", "build/suite", "Source models and saved predictions.")
RUNS = flags.DEFINE_list("runs", ["adapt", "compare", "adapt-prior"], "What `run` runs.")
HELD_OUT = flags.DEFINE_bool("held_out", False, "Whether `run` takes the held-out pairs.")
SEED = flags.DEFINE_integer("seed", 0, "Selects each target's classes and images.")

_SELECTION_DIRECTORY = Path(__file__).parents[1] / "keras_fact" / "selection"


def run_scenarios(cache_dir: Path) -> None:
    import keras

    from tools.suite import runs, saved_runs, scenarios

    for scenario in scenarios.generate_scenarios(SEED.value):
        is_adapt_only = (
            scenario.source == scenarios.PRETRAINED or scenario.mix == scenarios.CORRUPTED
        )
        for name in ["adapt"] if is_adapt_only else RUNS.value:
            path = saved_runs.get_path(cache_dir, name, scenario)
            is_selected = scenario.is_held_out == HELD_OUT.value and re.search(
                ONLY.value, path.stem
            )
            if is_selected and not path.exists():
                keras.utils.clear_session()
                run = runs.execute_run(name, scenario, _get_data_dir(), cache_dir)
                saved_runs.save_run(path, run)
                print(f"Wrote {path}", flush=True)


def fit_rule(cache_dir: Path) -> None:
    from tools.suite import fitting

    runs = _load_tuning_runs(cache_dir)
    _write_constants("rule.json", fitting.fit_rule(runs)._asdict())


def fit_estimates(cache_dir: Path) -> None:
    from tools.suite import estimation

    runs = _load_tuning_runs(cache_dir)
    _write_constants("estimates.json", estimation.fit_regressions(runs))


def record_scores(cache_dir: Path) -> None:
    from keras_fact.selection import Rule
    from tools.suite import estimation, runs, saved_runs, scenarios, scoring

    for scenario in scenarios.generate_scenarios(SEED.value):
        if "adapt" in (
            finished := saved_runs.load_runs(cache_dir, scoring.SELECTED_RUNS, scenario)
        ):
            validation = runs.predict_validation(scenario.source, _get_data_dir(), cache_dir)
            record = {
                "table": "label-shift",
                "task": f"{scenario.source} to {scenario.target}",
                "scenario": scenario.mix,
                "seed": scenario.seed,
                "is_held_out": scenario.is_held_out,
            }
            record |= scoring.score_scenario(finished, Rule.load())
            record |= estimation.score_estimates(finished["adapt"], validation)
            records.append_record(Path(RESULTS.value), record | environment.describe_environment())


def _get_data_dir() -> Path:
    if DATA_DIR.value is None:
        raise app.UsageError("This command needs --data_dir.")
    return Path(DATA_DIR.value)


def _load_tuning_runs(cache_dir: Path) -> list:
    from tools.suite import saved_runs, scenarios, scoring

    return [
        run
        for scenario in scenarios.generate_scenarios(SEED.value)
        if not scenario.is_held_out
        for run in saved_runs.load_runs(cache_dir, scoring.SELECTED_RUNS, scenario).values()
    ]


def _write_constants(filename: str, constants: object) -> None:
    (_SELECTION_DIRECTORY / filename).write_text(json.dumps(constants, indent=2) + "\n")


COMMANDS = {
    "run": run_scenarios,
    "fit": fit_rule,
    "fit-estimates": fit_estimates,
    "record": record_scores,
}


def main(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in COMMANDS:
        raise app.UsageError(f"Pass one command of: {', '.join(COMMANDS)}. Received: {argv[1:]}")
    environment.enable_onednn()
    COMMANDS[argv[1]](Path(CACHE_DIR.value))


if __name__ == "__main__":
    app.run(main)
