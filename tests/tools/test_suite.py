import numpy as np
import pytest

from keras_fact.selection import Assumption, Predictions
from tools.suite import saved_runs, scenarios


def test_a_third_of_the_pairs_are_held_out_of_over_60_scenarios():
    generated = list(scenarios.generate_scenarios(seed=0))
    assert len(set(generated)) == len(generated) > 60
    assert 2 * len(scenarios.HELD_OUT_PAIRS) >= len(scenarios.TUNING_PAIRS)
    assert not set(scenarios.HELD_OUT_PAIRS) & set(scenarios.TUNING_PAIRS)


@pytest.mark.parametrize(
    ("mix", "class_count", "largest_proportion"),
    [
        ("all classes", 10, 0.1),
        ("half", 5, 0.2),
        ("three", 3, 1 / 3),
        ("90% one", 10, 0.9),
        ("long tail", 10, 0.322),
    ],
)
def test_drawn_rows_follow_their_mix(mix, class_count, largest_proportion):
    labels = np.arange(5000) % 10
    rows = scenarios.draw_rows(labels, mix, np.random.default_rng(0))
    assert len(set(rows)) == len(rows)
    assert len(set(labels[rows])) == class_count
    assert np.bincount(labels[rows]).max() / len(rows) == pytest.approx(
        largest_proportion, abs=0.003
    )


def test_a_saved_run_keeps_its_candidates_and_scores(tmp_path):
    predictions = Predictions(Assumption.NONE, np.eye(4), np.eye(4), np.zeros((4, 2), int))
    run = saved_runs.SavedRun(np.array([0, 1, 0, 0]), {"unchanged": np.arange(4)}, [predictions])
    saved_runs.save_run(tmp_path / "run.npz", run)
    loaded = saved_runs.load_run(tmp_path / "run.npz")
    np.testing.assert_equal(loaded, run)
    assert loaded.compute_accuracies().tolist() == [50]
