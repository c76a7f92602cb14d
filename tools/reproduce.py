"""Measures the accuracy figures of the manual, on TensorFlow or JAX.

    python -m tools.reproduce --data_dir=DIR TABLE

Each finished run is appended to `--results`, and is not repeated on the same backend and device,
so the command can be interrupted. Target labels only score the last step. PACS and Office-Home need
the `vision` extra, and `demo` the `demo` extra.
"""

import json
import pkgutil
import re
from pathlib import Path

from absl import app, flags

from tools import environment, records
from tools.options import DATA_DIR, ONLY, RESULTS
from tools.tables import TABLES

SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The seeds to run.")
STEPS = flags.DEFINE_integer("steps", None, "Training steps, in place of the table's default.")
SIZE = flags.DEFINE_integer("size", None, "The image size in `left-out-*` and `fact-*`.")
POLICY = flags.DEFINE_string("policy", "float32", "The dtype policy, such as mixed_bfloat16.")


def main(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in TABLES:
        raise app.UsageError(f"Pass one table of: {', '.join(TABLES)}. Received: {argv[1:]}")
    table, results_path = argv[1], Path(RESULTS.value)
    if DATA_DIR.value is None and table != "demo":
        raise app.UsageError(f"The table `{table}` needs --data_dir.")

    environment.enable_onednn()
    import keras

    from tools.tables.runs import RunConfig

    keras.config.set_dtype_policy(POLICY.value)
    generate_runs = pkgutil.resolve_name(f"tools.{TABLES[table]}")
    common_fields = {"policy": POLICY.value} | environment.describe_environment()
    data_dir = Path(DATA_DIR.value or ".")
    for seed in map(int, SEEDS.value):
        config = RunConfig(data_dir, seed, STEPS.value, SIZE.value)
        for settings, run in generate_runs(config):
            if not re.search(ONLY.value, " ".join(map(str, settings.values()))):
                continue
            fields = {"table": table, **settings, "seed": seed, **common_fields}
            if (record := records.find_record(results_path, fields)) is None:
                keras.utils.set_random_seed(seed)
                record = fields | run()
                records.append_record(results_path, record)
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    app.run(main)
