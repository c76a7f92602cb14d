"""The time and the peak memory of each command, as the number of images grows."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.fixtures import write_jpegs
from tools.benchmarks.timing import run_command
from tools.records import Record

IMAGE_COUNTS, IMAGE_SIZE, STEPS = (100, 1000, 100_000), 16, 64
_LAUNCHER = [sys.executable, "-c", "from keras_fact_launcher import main; main()"]
_ARGUMENTS = {
    "train": f"--source=images --model=small --image_size={IMAGE_SIZE} --output=trained",
    "adapt": "--model=trained/model.keras --output=adapted",
    "check": "--model=trained/model.keras --source=images",
    "predict": "--model=trained/model.keras",
}


def measure_commands() -> Iterator[Record]:
    """Run each command in a new process. One directory is both the source and the target."""
    for count in IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            write_jpegs(Path(directory, "images"), count, IMAGE_SIZE)
            for command, arguments in _ARGUMENTS.items():
                flags = [*arguments.split(), "--target=images", f"--steps={STEPS}"]
                start_time = time.perf_counter()
                _, mebibytes = run_command([*_LAUNCHER, command, *flags], directory)
                seconds = time.perf_counter() - start_time
                yield {"case": f"{command}, {count}", "seconds": seconds, "mib": mebibytes}
