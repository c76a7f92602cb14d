import numpy as np
import pytest

import keras_fact as kf
from keras_fact.backend import tf_data
from keras_fact.data.image_dataset import ImageDataset, get_image_dataset
from tests.helpers import write_images


@pytest.mark.parametrize("has_tensorflow", sorted({False, tf_data.IS_AVAILABLE}))
def test_the_record_has_the_same_rows_as_the_dataset(has_tensorflow, tmp_path, monkeypatch):
    monkeypatch.setattr(tf_data, "IS_AVAILABLE", has_tensorflow)
    names = "cat/1.png", "cat/2.png", "dog/1.png"
    dataset = kf.data.from_folders(write_images(tmp_path, *names), 2)
    record = get_image_dataset(dataset)
    for rows in dataset, record:
        assert [(int(x[0, 0, 0]), int(y)) for x, y in rows] == [(0, 0), (1, 0), (2, 1)]
    assert record.image_paths == [str(tmp_path / name) for name in names]
    assert record.class_names == dataset.class_names == ["cat", "dog"]


def test_a_record_is_a_domain():
    record = ImageDataset(
        np.arange(4.0).reshape(4, 1, 1, 1), np.arange(4), class_names=list("abcd")
    )
    ((images, labels),) = kf.data.pool([record], 4, class_names=list("dcba"))
    np.testing.assert_array_equal(labels, 3 - np.ravel(images))


def test_other_data_has_no_record():
    with pytest.raises(TypeError, match="result of a reader"):
        get_image_dataset(np.zeros((1, 2, 2, 3)))
