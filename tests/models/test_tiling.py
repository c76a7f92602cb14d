import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.models import tiling
from tests.helpers import assert_close, create_images, create_segmenter


@pytest.mark.parametrize("size", [(40, 58), (58, 16)])
def test_tiles_give_the_outputs_for_the_whole_image(size, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE_SIZE", 24)
    monkeypatch.setattr(tiling, "_MARGIN", 4)
    model, images = create_segmenter(), 255 * create_images(3, shape=(*size, 1))
    assert_close(np.stack(list(tiling.predict_in_tiles(model, images))), model(images))


@pytest.mark.parametrize("model_size", [None, 8])
def test_images_keep_their_sizes_and_their_order(model_size):
    model = keras.Sequential([keras.Input((model_size, model_size, 1)), layers.Rescaling(2)])
    images = [create_images(1, shape=(*size, 1))[0] for size in [(3, 21), (3, 21), (9, 1)]]
    assert_close(list(tiling.predict_in_tiles(model, images)), [2 * x for x in images])
