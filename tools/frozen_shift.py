"""Records the label-shift suite for a frozen DINOv2-S. It needs the `vision` extra.

    python -m tools.frozen_shift --data_dir=DIR

Features stay in the library's cache, so the command resumes.
"""

from pathlib import Path

from absl import app

from tools import environment, records
from tools.options import DATA_DIR, RESULTS


def main(argv: list[str]) -> None:
    if len(argv) != 1 or DATA_DIR.value is None:
        raise app.UsageError("Pass --data_dir, and no command.")
    environment.enable_onednn()
    from tools.suite import frozen_runs, scoring

    for scenario in frozen_runs.generate_scenarios():
        data_dir = Path(DATA_DIR.value)
        runs = {x: frozen_runs.execute_run(x, scenario, data_dir) for x in scoring.SELECTED_RUNS}
        record = {
            "table": "frozen-shift",
            "task": f"{scenario.source} to {scenario.target}",
            "scenario": scenario.mix,
            "seed": scenario.seed,
            "is_held_out": frozen_runs.HELD_OUT_DOMAIN in scenario[:2],
        }
        record |= scoring.score_scenario(runs, is_frozen=True)
        records.append_record(Path(RESULTS.value), record | environment.describe_environment())


if __name__ == "__main__":
    app.run(main)
