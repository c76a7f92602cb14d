import json

import pytest

from keras_fact.backend import distribution
from tests.helpers import (
    create_worker_environments,
    get_trained_blob_classifier,
    needs_tensorflow,
    start_python,
    wait_for_process,
    write_blob_images,
)


@needs_tensorflow
@pytest.mark.slow
def test_two_workers_train_together_and_only_the_chief_writes(tmp_path):
    source = write_blob_images(tmp_path / "source", "abcd")
    target = write_blob_images(tmp_path / "target", "abcd", scale=10, offset=200)
    get_trained_blob_classifier().save(tmp_path / "start.keras")
    flags = [f"--source={source}", f"--target={target}", f"--model={tmp_path / 'start.keras'}"]
    flags += ["--scale=1/50", "--offset=-1.6", "--steps=16"]
    command = "-c", "from keras_fact_launcher import main; main()", "train", *flags
    # Separate directories stand for separate machines.
    processes = [
        start_python(*command, f"--output={tmp_path / str(index)}", **environment)
        for index, environment in enumerate(create_worker_environments(2))
    ]
    try:
        outputs = [wait_for_process(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
    rows = json.loads((tmp_path / "0" / "metrics.json").read_text())["methods"]
    assert max(row["accuracy"] for row in rows) > 0.9
    assert (tmp_path / "0" / "saved_model" / "saved_model.pb").exists()
    assert not (tmp_path / "1").exists()
    first, second = ([x for x in text.splitlines() if x.startswith("| ")] for text in outputs)
    assert first == second
    assert len(first) > len(rows)
    # The review loop compares this record, since workers keep no checkpoints.
    assert json.loads((tmp_path / "0" / "metrics.json").read_text())["fingerprint"]["steps"] == 16


@pytest.mark.parametrize(
    ("roles", "task", "expected"),
    [
        ({"worker": 2}, ("worker", 0), True),
        ({"worker": 2}, ("worker", 1), False),
        ({"worker": 2}, ("worker", "0"), True),
        ({"worker": 2}, ("worker", "1"), False),
        ({"chief": 1, "worker": 1}, ("worker", 0), False),
        ({"chief": 1, "worker": 1}, ("chief", 0), True),
    ],
)
def test_the_chief_is_the_named_one_or_else_the_first_worker(roles, task, expected, monkeypatch):
    cluster = {role: ["unused"] * count for role, count in roles.items()}
    config = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert (distribution.get_worker_count(), distribution.is_chief()) == (2, expected)


@pytest.mark.parametrize("task", [{}, {"type": "worker", "index": 2}, {"type": "x", "index": 0}])
def test_a_task_that_is_not_in_the_cluster_is_refused(task, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["a", "b"]}, "task": task}))
    with pytest.raises(ValueError, match="`task` of TF_CONFIG"):
        distribution.is_chief()
