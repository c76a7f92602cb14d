import numpy as np
import pytest
from keras import layers

from keras_fact.models import is_trained
from tests.helpers import create_classifier, create_images, create_segmenter


@pytest.mark.parametrize("has_statistics", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    "create_model",
    [lambda: create_classifier(layers.BatchNormalization(), shape=(4, 4, 1)), create_segmenter],
)
def test_a_trained_model_has_updated_its_statistics_and_its_head(
    create_model, has_bias, has_statistics
):
    model = create_model()
    model(create_images(2, shape=(4, 4, 1)), training=has_statistics)
    model.layers[-1].bias.assign(np.full(model.output_shape[-1], 0.1 * has_bias))
    assert is_trained(model) == (has_statistics and has_bias)


def test_a_frozen_head_with_a_zero_bias_is_not_new():
    model = create_classifier()
    assert not is_trained(model)
    model.trainable = False
    assert is_trained(model)
