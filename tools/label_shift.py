"""Runs the label-shift suite, and records what the choice gains on it.

    python -m tools.label_shift --data_dir=DIR run  # The tuning pairs; --held_out for the rest.
    python -m tools.label_shift record              # Appends to --results.

`run` saves each run's predictions in `--cache_dir`, and skips those that are there, so it can be
interrupted. `record` scores those files. ResNet pairs need the `vision` extra.
"""

import re
from pathlib import Path

from absl import app, flags

from tools import environment, records
from tools.options import DATA_DIR, ONLY, RESULTS

CACHE_DIR = flags.DEFINE_string("cache_dir", "build/suite", "Source models and saved predictions.")
RUNS = flags.DEFINE_list("runs", ["adapt", "compare", "adapt-prior"], "What `run` runs.")
HELD_OUT = flags.DEFINE_bool("held_out", False, "Whether `run` takes the held-out pairs.")
SEED = flags.DEFINE_integer("seed", 0, "Selects each target's classes and images.")


def run_scenarios(cache_dir: Path) -> None:
    import keras

    from tools.suite import runs, saved_runs, scenarios

    for scenario in scenarios.generate_scenarios(SEED.value):
        for name in ["adapt"] if scenario.source == scenarios.PRETRAINED else RUNS.value:
            path = saved_runs.get_path(cache_dir, name, scenario)
            is_selected = scenario.is_held_out == HELD_OUT.value and re.search(
                ONLY.value, path.stem
            )
            if is_selected and not path.exists():
                keras.utils.clear_session()
                run = runs.execute_run(name, scenario, _get_data_dir(), cache_dir)
                saved_runs.save_run(path, run)
                print(f"Wrote {path}", flush=True)


def record_scores(cache_dir: Path) -> None:
    from tools.suite import saved_runs, scenarios, scoring

    for scenario in scenarios.generate_scenarios(SEED.value):
        if "adapt" in (
            finished := saved_runs.load_runs(cache_dir, scoring.SELECTED_RUNS, scenario)
        ):
            record = {
                "table": "label-shift",
                "task": f"{scenario.source} to {scenario.target}",
                "scenario": scenario.mix,
                "seed": scenario.seed,
                "is_held_out": scenario.is_held_out,
            }
            record |= scoring.score_scenario(finished)
            records.append_record(Path(RESULTS.value), record | environment.describe_environment())


def _get_data_dir() -> Path:
    if DATA_DIR.value is None:
        raise app.UsageError("This command needs --data_dir.")
    return Path(DATA_DIR.value)


COMMANDS = {"run": run_scenarios, "record": record_scores}


def main(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in COMMANDS:
        raise app.UsageError(f"Pass one command of: {', '.join(COMMANDS)}. Received: {argv[1:]}")
    environment.enable_onednn()
    COMMANDS[argv[1]](Path(CACHE_DIR.value))


if __name__ == "__main__":
    app.run(main)
