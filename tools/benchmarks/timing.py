"""Measurement of a call's time and of a process's memory."""

import itertools
import multiprocessing
import os
import resource
import subprocess
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import keras
import numpy as np

from keras_fact.backend import IS_TENSORFLOW


def time_calls(calls: Sequence[Callable[[], object]], min_seconds: float = 2) -> list[float]:
    """Interleave `calls`, at least twice and for `min_seconds`. Return each one's best seconds."""
    durations: list[list[float]] = []
    while len(durations) < 2 or np.sum(durations[1:]) < min_seconds:
        durations.append([timeit.timeit(call, number=1) for call in calls])
    return np.min(durations, axis=0).tolist()


class StepTimer(keras.callbacks.Callback):
    """Records the start time of each step of a `fit`."""

    def on_train_begin(self, logs: Any = None) -> None:
        self._start_times: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._start_times.append(time.perf_counter())

    @property
    def durations(self) -> list[float]:
        """The seconds from each step to the next, including the work of `fit` between them."""
        return [end - start for start, end in itertools.pairwise(self._start_times)]


def time_steps(model: keras.Model, batches: Any, steps: int) -> list[float]:
    """Fit for `steps`, and return the seconds of each. The first includes any tracing.

    On JAX, `batches` is not repeated, so it needs more than `steps` batches.
    """
    timer, batches = StepTimer(), batches.repeat() if IS_TENSORFLOW else batches
    model.fit(batches, steps_per_epoch=steps + 1, callbacks=[timer], shuffle=False, verbose=0)
    return timer.durations


def get_peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_in_subprocess[T](function: Callable[[], T]) -> tuple[T, float]:
    """Run `function` in a new process. Return its result, and the process's peak memory in MiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as executor:
        return executor.submit(function).result(), executor.submit(get_peak_mebibytes).result()


def run_command(command: list[str], directory: str | None = None) -> tuple[bytes, float]:
    """Run `command` in `directory`. Return its standard output, and its peak memory in MiB."""
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()  # type: ignore[union-attr]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return output, usage.ru_maxrss / 1024
