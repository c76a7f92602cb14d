"""These tests require the `keras-cv` extra, which also installs TensorFlow Datasets."""

import os
import runpy

import pytest

import keras_fact as kf
from tests.conversion.networks import assert_same_outputs
from tests.helpers import ROOT

# TFDS otherwise queries the Google Cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
pytest.importorskip("tensorflow_datasets").core.utils.gcs_utils._is_gcs_disabled = True
pytest.importorskip("keras_cv")


@pytest.mark.slow
def test_a_keras_cv_backbone_converts_adapts_and_folds():
    example = runpy.run_path(str(ROOT / "examples" / "keras_cv_backbone.py"))
    assert example["scores"]["accuracy"] > 0.55
    model, x = example["model"], example["target"][:32]
    assert_same_outputs(kf.fold(kf.convert(model, example["source"]), domain="source"), model, x)
