import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.models.value_range import infer_rescaling
from tests.helpers import create_classifier, create_images

UNIT_RANGE_IMAGES = create_images(32)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (255 * UNIT_RANGE_IMAGES, (1, 0)),
        (np.round(9 * UNIT_RANGE_IMAGES), (1, 0)),
        (UNIT_RANGE_IMAGES, (1 / 255, 0)),
        (2 * UNIT_RANGE_IMAGES - 1, (1 / 127.5, -1)),
        (4 * UNIT_RANGE_IMAGES - 2, ()),
        (255 * UNIT_RANGE_IMAGES - 120, ()),
    ],
)
def test_standard_ranges_are_recognized(images, expected):
    assert infer_rescaling(images) == expected


@pytest.mark.parametrize("entry_point", [kf.convert, kf.adapt])
def test_pixels_of_0_to_255_are_refused_for_a_model_of_0_to_1(entry_point):
    model = create_classifier(layers.Conv2D(4, 3), layers.BatchNormalization(momentum=0))
    model(UNIT_RANGE_IMAGES, training=True)
    with pytest.raises(ValueError, match="smaller value range"):
        entry_point(model, 255 * UNIT_RANGE_IMAGES)
    with pytest.raises(ValueError, match="takes 0 to 1, but the images are 0 to 255"):
        entry_point(kf.convert(model, UNIT_RANGE_IMAGES), 255 * UNIT_RANGE_IMAGES)
