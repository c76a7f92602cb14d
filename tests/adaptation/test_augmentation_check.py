import keras
import numpy as np
import pytest

from keras_fact.adaptation import augmentation_check
from keras_fact.adaptation.predictor import Predictor
from keras_fact.data.support_set import LabeledImages
from keras_fact.layers import RandomWarpStyle
from keras_fact.models import OutputSpec
from tests.helpers import assert_close, create_blobs, create_images


def create_brightness_classes():
    labels, noise = np.arange(400) % 2, np.random.default_rng(0).normal(0, 0.005, (400, 8, 8, 3))
    return np.float32(noise + [1, 0, -1] + 0.03 * labels[:, None, None, None]), labels


def create_color_classes():
    """Return images that are red on the left and green on the right, or the reverse."""
    labels, halves = np.arange(400) % 2, np.sign(np.indices((8, 8, 1))[1] - 3.5)
    return np.float32((2 * labels - 1)[:, None, None, None] * halves * [1, -1, 0]), labels


@pytest.mark.parametrize(
    ("create_source", "expected"),
    [
        (create_brightness_classes, "contrast"),
        (create_color_classes, "color"),
        (lambda: create_blobs([1] * 4), None),
    ],
)
def test_an_augmentation_destroys_the_label_only_if_it_changes_what_decides_the_class(
    create_source, expected
):
    source = LabeledImages(*create_source())
    stack = [keras.layers.Conv2D(16, 4, 4, activation="relu"), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input(source.images.shape[1:]), *stack, keras.layers.Dense(4)])
    predictor = Predictor(OutputSpec.from_model(model))
    names = augmentation_check.find_label_destroying_augmentations(model, predictor, source)
    assert expected in names if expected else names == []


def test_an_augmenter_without_all_its_parts_is_the_identity():
    augmenter, images = RandomWarpStyle(), create_images(4)
    augmentation_check.remove_augmentations([augmenter, None], ["color", "contrast", "warp"])
    assert_close(
        keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(augmenter))(
            images
        ),
        images,
    )
