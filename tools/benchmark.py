"""Measures time and memory, on TensorFlow or, for `gpu`, on JAX. Run it on an idle machine.

    python -m tools.benchmark TABLE...

Each row is printed, and appended to `--results`. `baseline` and `bfloat16` take `--baseline`: a
script that prints `{case: milliseconds}` for the case that it is given. `time-to-accuracy`, `gpu`
and `dinov2` run `benchmarks/torch_cases.py` in `--baseline_python`, which needs PyTorch,
torchvision and Transformers. `libraries` needs albumentations and adapt, and `conversion` and
`dinov2` the `vision` extra.
"""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

from absl import app, flags

from tools import environment, records
from tools.options import DATA_DIR, RESULTS

BASELINE = flags.DEFINE_string("baseline", None, "The path of the PyTorch baseline's script.")
PYTHON = flags.DEFINE_string("baseline_python", sys.executable, "A Python that has PyTorch.")

# Functions in `tools.benchmarks`. They are imported late, after the process settings are made.
TABLES = {
    "time-to-accuracy": "time_to_accuracy:measure_time_to_accuracy",
    "steps": "step_ratios:measure_step_ratios",
    "commands": "commands:measure_commands",
    "gpu": "torch_comparison:measure_gpu_steps",
    "dinov2": "torch_comparison:measure_dinov2",
    "baseline": "baseline:measure_float32",
    "bfloat16": "baseline:measure_bfloat16",
    "libraries": "libraries:measure_libraries",
    "overheads": "overheads:measure_overheads",
    "shapes": "layer_shapes:measure_shapes",
    "features": "features:measure_features",
    "readers": "readers:measure_readers",
    "serving": "serving:measure_serving",
    "conversion": "conversion:measure_conversion",
    "memory": "memory:measure_memory",
}
_BASELINE_TABLES = {"baseline", "bfloat16"}
_TORCH_TABLES = {"time-to-accuracy", "gpu", "dinov2"}


def main(argv: list[str]) -> None:
    tables = argv[1:]
    if not tables or not set(tables) <= set(TABLES):
        raise app.UsageError(f"Pass tables of: {', '.join(TABLES)}. Received: {tables}")
    if BASELINE.value is None and _BASELINE_TABLES & set(tables):
        raise app.UsageError("Pass --baseline, the path of the PyTorch baseline's script.")

    environment.enable_onednn()
    import keras

    for table in tables:
        keras.utils.set_random_seed(0)
        measure_rows = pkgutil.resolve_name(f"tools.benchmarks.{TABLES[table]}")
        arguments: list[Any] = [[PYTHON.value, BASELINE.value]] if table in _BASELINE_TABLES else []
        arguments += [PYTHON.value] if table in _TORCH_TABLES else []
        if table == "time-to-accuracy":
            arguments += [Path(DATA_DIR.value or "."), Path(RESULTS.value)]
        for row in measure_rows(*arguments):
            rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()}
            record = {"table": table} | rounded | environment.describe_environment()
            records.append_record(Path(RESULTS.value), record)
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    app.run(main)
