import re
import runpy

import keras
import pytest

from keras_fact.experiments.networks import digits_network
from tests.helpers import (
    ROOT,
    assert_close,
    create_trainer,
    fit_model,
    needs_tensorflow,
    run_python,
)

pytestmark = [needs_tensorflow, pytest.mark.slow, pytest.mark.optimized_graphs]


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("name", ["dwt_mec", "combined", "convert_and_serve"])
def test_adaptation_examples_reach_their_accuracy(name):
    assert run_example(name)["scores"]["accuracy"] > 0.8


def test_fact_beats_source_only_with_the_same_network_and_steps():
    example = run_example("fact")
    keras.utils.set_random_seed(0)
    baseline = create_trainer(digits_network((16, 16, 1)), optimizer="adam", metrics=["accuracy"])
    fit_model(baseline, example["kf"].data.pool(example["source"], 32), epochs=2)
    assert baseline.optimizer.iterations.numpy() == example["trainer"].optimizer.iterations.numpy()
    source_only = baseline.evaluate(*example["test"], verbose=0, return_dict=True)["accuracy"]
    assert example["scores"]["accuracy"] > max(0.4, source_only)


def test_the_segmentation_example_gains_over_its_baseline():
    scores = {row["method"]: row["dice"] for row in run_example("segmentation")["result"].rows}
    assert next(iter(scores.values())) > max(0.8, scores["source only"])


def test_the_regression_example_halves_its_error_with_the_targets_statistics():
    errors = run_example("regression")["errors"]
    assert errors["target"] < errors["source"] / 2


def test_a_custom_objective_updates_and_saves_its_own_state(tmp_path):
    example = run_example("custom_objective")
    state = example["objective"].mean_prediction.numpy()
    assert example["scores"]["accuracy"] > 0.5
    assert state.sum() == pytest.approx(1, abs=1e-3)
    assert state.std() > 1e-3
    example["trainer"].save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    assert_close(loaded.objectives[0].mean_prediction, state, 0)


def test_a_custom_candidate_is_compared_in_both_tasks():
    example = run_example("custom_candidate")
    for task, metric in ("classification", "accuracy"), ("segmentation", "dice"):
        scores = {row["method"]: row[metric] for row in example[task].rows}
        assert scores["blended statistics"] > max(0.9, scores["unchanged"])


def test_an_mlflow_server_answers_with_the_outputs_of_the_folded_model():
    example = run_example("mlflow_server")
    assert_close(example["predictions"], example["model"](example["images"]), 1e-4)


def test_two_workers_train_one_model():
    output = run_python(ROOT / "examples" / "multi_worker.py")
    assert float(re.findall(r"accuracy: ([\d.]+)", output)[-1]) > 0.5
