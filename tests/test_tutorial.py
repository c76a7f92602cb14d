"""The tutorial's commands run as they are written, and lead to an accurate, served model."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.helpers import ROOT, needs_tensorflow, run_python


def fill_in_labels(path, labels):
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *((x, labels[int(Path(x).stem)]) for x, *_ in rows)])


@needs_tensorflow
@pytest.mark.slow
def test_the_commands_are_quiet_and_end_in_an_accurate_export(tmp_path):
    import tensorflow as tf

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    labels, verdicts = load_digits().target[:600], []
    for command in re.findall("```sh\n(.*)\n```", (ROOT / "docs" / "tutorial.md").read_text()):
        if "--support_set" in command:
            fill_in_labels(tmp_path / "result" / "review.csv", labels)
        run = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, **output)
        print(run.stdout, flush=True)
        assert run.returncode == 0
        if command.startswith("keras-fact"):
            assert len(run.stdout.splitlines()) <= 25
            assert not re.search(r"(?im)tensorflow|warning|^[IWE]\d{4} ", run.stdout)
            verdicts += re.findall(r"Verdict: (.*?)\.", run.stdout)
    assert verdicts[:2] == ["label more"] * 2
    assert "It was chosen with 60 labels" in (tmp_path / "result" / "report.html").read_text()

    files = [(tmp_path / "new_camera" / f"{index}.png").read_bytes() for index in range(600)]
    accuracies = []
    for name in "source_model/saved_model", "serving/3":
        served = tf.saved_model.load(tmp_path / "result" / name)
        classes = np.argmax(served.serve_encoded(files)["probabilities"], axis=1)
        accuracies.append(np.mean(classes == labels))
    assert accuracies[0] < 0.7 < 0.85 < accuracies[1]


def test_help_and_a_wrong_path_do_not_import_the_library():
    script = """
import contextlib, sys
from keras_fact_launcher import main
with contextlib.suppress(SystemExit):
    main()
print(sorted({"keras", "tensorflow"} & set(sys.modules)))
"""
    assert run_python("-c", script, "check", "--source=nowhere") == "[]\n"
    assert re.search(r"(?s)--min_accuracy.*\[\]\n$", run_python("-c", script, "--help"))
