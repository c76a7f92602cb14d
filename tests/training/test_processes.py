import contextlib
import signal

import keras
import numpy as np
import pytest

from tests.helpers import (
    ON_TENSORFLOW,
    assert_close,
    create_worker_environments,
    needs_tensorflow,
    start_python,
    wait_for_process,
)
from tests.training.resumable_run import run_training


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, pytest.param(2, marks=needs_tensorflow)])
def test_killed_workers_resume_and_match_an_uninterrupted_single_device_run(worker_count, tmp_path):
    for mode, expected_code in ("kill", -signal.SIGKILL), ("resume", 0):
        processes = [
            start_python(
                "-m", "tests.training.resumable_run", tmp_path / str(index), mode, **environment
            )
            for index, environment in enumerate(create_worker_environments(worker_count))
        ]
        try:
            for process in processes:
                wait_for_process(process, expected_code)
        finally:
            for process in processes:
                process.kill()
    _, expected = run_training(contextlib.nullcontext())
    for index in range(worker_count):
        assert_close(list(np.load(tmp_path / str(index) / "result.npz").values()), expected)


@pytest.mark.slow
@pytest.mark.skipif(ON_TENSORFLOW, reason="a JAX feature")
def test_jax_on_two_devices_matches_one():
    _, expected = run_training(contextlib.nullcontext())
    distribution = keras.distribution.DataParallel()
    assert distribution.device_mesh.shape == (2,)
    with distribution.scope():
        assert_close(run_training(contextlib.nullcontext())[1], expected)
