import os
import runpy

import numpy as np
import pytest

import keras_fact as kf
from tests.helpers import ROOT

# TFDS otherwise queries the Google Cloud metadata server and its storage bucket.
os.environ["NO_GCE_CHECK"] = "true"
tfds = pytest.importorskip("tensorflow_datasets")
tfds.core.utils.gcs_utils._is_gcs_disabled = True


def test_tfds_classes_are_sorted_by_name_and_keep_their_images():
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


@pytest.mark.slow
def test_the_example_adapts_between_two_datasets_that_it_builds():
    example = runpy.run_path(str(ROOT / "examples" / "tensorflow_datasets_reader.py"))
    assert next(iter(example["target"])).shape == (16, 16, 1), "Withheld labels are dropped."
    assert example["scores"]["accuracy"] > 0.7
