import keras
import numpy as np
import pytest

import keras_fact as kf
from keras_fact.data import inputs, sampling
from tests.helpers import create_images, needs_tensorflow


class IndexedBatches(keras.utils.PyDataset):
    """Batches of 1,000 images that hold their own index."""

    def __init__(self, batch_count):
        super().__init__()
        self.batch_count = batch_count

    @property
    def num_batches(self):
        return self.batch_count

    def __getitem__(self, index):
        indices = np.arange(1000 * index, 1000 * (index + 1))
        return np.float32(indices).reshape(-1, 1, 1, 1), indices % 3


def test_a_long_sorted_stream_is_sampled_uniformly():
    sample = sampling.sample_images(IndexedBatches(60), "source", 600)
    assert len(np.unique(sample)) == 600
    assert np.histogram(sample, bins=6, range=(0, 60_000))[0].min() > 70


def test_an_infinite_stream_is_truncated_with_a_warning(monkeypatch):
    monkeypatch.setitem(sampling._MAX_STREAMED_COUNTS, inputs.INFINITE_CARDINALITY, 3000)
    with pytest.warns(UserWarning, match="first 3,000 images"):
        assert 2000 < sampling.sample_images(IndexedBatches(None), "source", 50).max() < 3000


@needs_tensorflow
def test_a_py_dataset_is_pooled_with_its_labels():
    ((images, labels),) = kf.data.pool(IndexedBatches(2), 2000)
    indices = np.ravel(images).astype(int)
    assert sorted(indices) == list(range(2000))
    np.testing.assert_array_equal(labels, indices % 3)


@needs_tensorflow
def test_mismatched_value_ranges_raise_but_a_dark_domain_is_accepted():
    pixels, labels = np.uint8(255 * create_images(8)), np.zeros(8, int)
    for source, target in (pixels, pixels / 255), (pixels / 127.5 - 1, pixels):
        with pytest.raises(ValueError, match="one value range"):
            kf.data.pair((source, labels), target, 4)
    assert len(kf.data.pair((pixels, labels), np.float32(pixels // 40), 4)) == 2
