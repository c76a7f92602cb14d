"""The label-shift suite for a frozen DINOv2-S. It needs the `vision` extra.

    python -m tools.frozen_shift --data_dir=DIR fit     # Writes selection/frozen_*.json.
    python -m tools.frozen_shift --data_dir=DIR record  # Appends to --results.

`fit` only runs the tuning pairs. Features stay in the library's cache, so either command resumes.
"""

import json
from pathlib import Path

from absl import app

from tools import environment, records
from tools.options import DATA_DIR, RESULTS

_SELECTION_DIRECTORY = Path(__file__).parents[1] / "keras_fact" / "selection"


def fit_constants(data_dir: Path) -> None:
    from tools.suite import estimation, fitting, frozen_runs

    runs = [
        frozen_runs.execute_run(name, scenario, data_dir)
        for scenario in frozen_runs.generate_scenarios(is_held_out=False)
        for name in frozen_runs.RUNS
    ]
    for name, constants in (
        (
            "rule",
            fitting.fit_rule(runs, frozen_runs.FIELDS, frozen_runs.MIN_REFERENCE_KAPPAS)._asdict(),
        ),
        ("estimates", estimation.fit_regressions(runs)),
    ):
        path = _SELECTION_DIRECTORY / f"frozen_{name}.json"
        path.write_text(json.dumps(constants, indent=2) + "\n")


def record_scores(data_dir: Path) -> None:
    from keras_fact.selection import Rule
    from tools.suite import estimation, frozen_runs, scoring

    for is_held_out in False, True:
        for scenario in frozen_runs.generate_scenarios(is_held_out):
            runs = {x: frozen_runs.execute_run(x, scenario, data_dir) for x in frozen_runs.RUNS}
            record = {
                "table": "frozen-shift",
                "task": f"{scenario.source} to {scenario.target}",
                "scenario": scenario.mix,
                "seed": scenario.seed,
                "is_held_out": is_held_out,
            }
            record |= scoring.score_scenario(runs, Rule.load("frozen_"))
            record |= estimation.score_estimates(runs["adapt"], None, "frozen_")
            records.append_record(Path(RESULTS.value), record | environment.describe_environment())


COMMANDS = {"fit": fit_constants, "record": record_scores}


def main(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in COMMANDS or DATA_DIR.value is None:
        raise app.UsageError(f"Pass --data_dir, and one command of: {', '.join(COMMANDS)}.")
    environment.enable_onednn()
    COMMANDS[argv[1]](Path(DATA_DIR.value))


if __name__ == "__main__":
    app.run(main)
