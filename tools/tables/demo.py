"""The accuracies that `keras-fact demo` prints. It needs TensorFlow."""

import functools
import json
import tempfile
from pathlib import Path

from keras_fact.experiments import demo
from tools.records import Record
from tools.tables.runs import RunConfig, Runs


def generate_runs(config: RunConfig) -> Runs:
    steps = config.steps or demo.STEPS

    @functools.cache
    def run_demo() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as directory:
            demo.run_demo(Path(directory), steps, config.seed, verbose=0)
            (scores_path,) = Path(directory).rglob("demo_scores.json")
            return json.loads(scores_path.read_bytes())

    def get_scores(name: str) -> Record:
        return {"accuracy": round(100 * run_demo()[name], 2)}

    names = {
        "source only": "source only",
        "MEC": "MEC",
        "then `adapt`, equal proportions": "adapted",
    }
    for method, name in names.items():
        settings = {"task": "mnist to uci", "method": method, "steps": steps}
        yield settings, functools.partial(get_scores, name)
