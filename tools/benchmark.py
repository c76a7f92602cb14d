"""Measures time and memory, on TensorFlow or, for `gpu`, on JAX. Run it on an idle machine.

    python -m tools.benchmark TABLE...

Each row is printed, and appended to `--results`. `baseline` takes `--baseline`: a script that
prints `{case: milliseconds}` for the case that it is given. `gpu` and `dinov2` run
`benchmarks/torch_cases.py` in `--baseline_python`, which needs PyTorch, torchvision and
Transformers. `dinov2` also needs the `vision` extra.
"""

import json
import pkgutil
import sys
from pathlib import Path

from absl import app, flags

from tools import environment, records
from tools.options import RESULTS

BASELINE = flags.DEFINE_string("baseline", None, "The path of the PyTorch baseline's script.")
PYTHON = flags.DEFINE_string("baseline_python", sys.executable, "A Python that has PyTorch.")

# Functions in `tools.benchmarks`. They are imported late, after the process settings are made.
TABLES = {
    "steps": "step_ratios:measure_step_ratios",
    "commands": "commands:measure_commands",
    "gpu": "torch_comparison:measure_gpu_steps",
    "dinov2": "torch_comparison:measure_dinov2",
    "baseline": "baseline:measure_baseline",
    "serving": "serving:measure_serving",
}


def main(argv: list[str]) -> None:
    tables = argv[1:]
    if not tables or not set(tables) <= set(TABLES):
        raise app.UsageError(f"Pass tables of: {', '.join(TABLES)}. Received: {tables}")
    if BASELINE.value is None and "baseline" in tables:
        raise app.UsageError("Pass --baseline, the path of the PyTorch baseline's script.")

    environment.enable_onednn()
    import keras

    python = PYTHON.value
    arguments: dict[str, list] = {
        "gpu": [python],
        "dinov2": [python],
        "baseline": [python, BASELINE.value],
    }
    for table in tables:
        keras.utils.set_random_seed(0)
        measure_rows = pkgutil.resolve_name(f"tools.benchmarks.{TABLES[table]}")
        for row in measure_rows(*arguments.get(table, ())):
            rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()}
            record = {"table": table} | rounded | environment.describe_environment()
            records.append_record(Path(RESULTS.value), record)
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    app.run(main)
