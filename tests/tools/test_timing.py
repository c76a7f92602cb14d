import subprocess
import sys

import pytest

from tools.benchmarks.timing import run_command


def test_run_command_returns_the_output_and_the_peak_memory(tmp_path):
    code = "import os; data = b'x' * 2**27; print(os.getcwd())"
    output, mebibytes = run_command([sys.executable, "-c", code], str(tmp_path))
    assert output.decode().strip() == str(tmp_path)
    assert mebibytes > 128


def test_run_command_raises_with_the_exit_code():
    with pytest.raises(subprocess.CalledProcessError, match="exit status 3"):
        run_command([sys.executable, "-c", "raise SystemExit(3)"])
