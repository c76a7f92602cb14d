"""The time and the peak memory of each command, as the number of images grows."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.fixtures import write_jpegs
from tools.records import Record

IMAGE_COUNTS, IMAGE_SIZE, STEPS = (100, 1000, 100_000), 16, 64


def measure_commands() -> Iterator[Record]:
    """Run each command in a new process. One directory is both the source and the target."""
    for count in IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            (images := Path(directory, "images")).mkdir()
            write_jpegs(images, count, IMAGE_SIZE)
            source, target, model = (
                "--source=images",
                "--target=images",
                "--model=trained/model.keras",
            )
            for command, *flags in (
                (
                    "train",
                    source,
                    target,
                    "--model=small",
                    f"--image_size={IMAGE_SIZE}",
                    "--output=trained",
                ),
                ("adapt", model, target, "--output=adapted"),
                ("check", model, source, target),
                ("predict", model, target),
            ):
                seconds, mebibytes = _run_command([command, *flags, f"--steps={STEPS}"], directory)
                yield {"case": f"{command}, {count}", "seconds": seconds, "mib": mebibytes}


def _run_command(arguments: list[str], directory: str) -> tuple[float, float]:
    command = [sys.executable, "-c", "from keras_fact_launcher import main; main()", *arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024
