import os
import pkgutil
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tools import environment


@pytest.mark.parametrize(("preset", "expected"), [(None, "1"), ("0", "0")])
def test_onednn_is_enabled_unless_the_user_has_chosen(monkeypatch, preset, expected):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(os, "environ", {"TF_ENABLE_ONEDNN_OPTS": preset} if preset else {})
    environment.enable_onednn()
    assert os.environ["TF_ENABLE_ONEDNN_OPTS"] == expected


@pytest.mark.parametrize("name", ["reproduce", "benchmark", "label_shift", "frozen_shift"])
def test_entry_point_does_not_import_keras_before_it_enables_onednn(name):
    code = f"import sys, tools.{name}; assert not {{'keras', 'tensorflow'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_every_benchmark_table_names_a_function():
    pytest.importorskip("tensorflow")
    from tools import benchmark

    for name in benchmark.TABLES.values():
        assert callable(pkgutil.resolve_name(f"tools.benchmarks.{name}"))
