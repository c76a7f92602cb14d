"""These tests require the `keras-cv` extra, which also installs TensorFlow Datasets."""

import os
import runpy

import numpy as np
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


def test_tfds_classes_are_sorted_by_name_and_keep_their_images():
    import tensorflow_datasets as tfds

    with tfds.testing.mock_data(num_examples=6):
        tfds_dataset, info = tfds.load(
            "fashion_mnist", split="train", with_info=True, try_gcs=False
        )
        dataset = kf.data.from_tfds("fashion_mnist", 28, channels=1, try_gcs=False)
        examples = list(tfds_dataset)
    assert dataset.class_names == sorted(info.features["label"].names)
    for (image, label), example in zip(dataset, examples, strict=True):
        np.testing.assert_array_equal(image, example["image"])
        assert dataset.class_names[label] == info.features["label"].int2str(example["label"])
