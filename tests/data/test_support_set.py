import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.data.image_dataset import get_image_dataset
from keras_fact.data.sampler import BatchSampler
from keras_fact.data.support_set import read_class_prior, read_support_set
from tests import reference
from tests.helpers import (
    assert_close,
    create_classifier,
    create_images,
    create_labeled_batch,
    create_trainer,
    to_numpy,
    write_images,
)

NAMES = ["cat", "dog", "fox"]


@pytest.mark.parametrize(
    "class_prior", [[1, 0, 3], np.array([0.25, 0, 0.75]), {"Fox": 3, "cat": 1}, {0: 25, 2: 75}]
)
def test_a_prior_may_be_counts_or_a_dict_without_the_absent_classes(class_prior):
    assert read_class_prior(class_prior, 3, NAMES).tolist() == [0.25, 0, 0.75]


@pytest.mark.parametrize(
    "class_prior",
    [[1, 1], [0, 0, 0], [1, -1, 1], [1, np.nan, 1], ["a", "b", "c"], {"owl": 1}, {3: 1}],
)
def test_an_invalid_prior_is_refused(class_prior):
    with pytest.raises(ValueError, match="`class_prior`"):
        read_class_prior(class_prior, 3, NAMES)


@pytest.mark.parametrize(
    ("support_set", "message"),
    [
        (create_images(2), "needs labels"),
        (create_labeled_batch(2049), "limit of 2,048"),
        ((create_images(2), [0, 3]), r"from 0 to 2.*\[3\]"),
        ((create_images(2), [0, 0.5]), r"\[0.5\]"),
        ((create_images(2)[:, 1:], [0, 1]), "target's shape"),
        ((255 * create_images(2), [0, 1]), "`support_set`"),
        ((np.nan * create_images(2), [0, 1]), "NaN"),
    ],
)
def test_an_invalid_support_set_is_refused(support_set, message):
    with pytest.raises(ValueError, match=message):
        read_support_set(support_set, create_images(8), 3, NAMES)


def test_the_classes_of_a_support_directory_are_matched_by_name(tmp_path):
    write_images(tmp_path, "dog/1.png", "fox/1.png")
    dataset = kf.data.from_folders(tmp_path, 4)
    images = get_image_dataset(dataset).images[:]
    assert read_support_set(dataset, images, 3, NAMES).labels.tolist() == [1, 2]
    with pytest.raises(ValueError, match="'fox'"):
        read_support_set(dataset, images, 2, NAMES[:2])


def test_support_images_replace_every_eighth_target_row():
    source, target = create_labeled_batch(16), create_images(16, seed=1)
    images, labels = create_images(3, seed=2), np.array([2, 0, 1])
    x, _ = next(BatchSampler(source, target, 16, 0, support_set=(images, labels)).iterate_epoch())
    assert np.flatnonzero(x["target_weights"]).tolist() == [0, 8]
    assert_close(x["target"][::8], images[np.argsort(labels)][x["target_labels"][::8]], 0)
    assert np.isin(x["target"][1:8], target).all()
    with pytest.raises(ValueError, match="from 0 to 2"):
        kf.data.pair(source, target, 16, support_set=(images, [0, 1, 3]))


def test_a_trainer_adds_the_loss_of_the_support_rows_and_regularizes_once():
    source, target = create_labeled_batch(), create_images(8, seed=1)
    support_set = create_images(1, seed=2), np.array([2])
    model = create_classifier(layers.Dense(2, kernel_regularizer="l2"))
    source_p, support_p = (
        reference.compute_softmax(to_numpy(model(x))) for x, _ in (source, support_set)
    )
    expected = -(np.log(source_p[np.arange(8), source[1]]).sum() + np.log(support_p[0, 2])) / 8
    expected += 0.01 * np.square(to_numpy(model.layers[0].kernel)).sum()
    run = create_trainer(model).fit(
        kf.data.pair(source, target, 8, support_set=support_set), verbose=0
    )
    assert_close(run.history["loss"][0], expected)
