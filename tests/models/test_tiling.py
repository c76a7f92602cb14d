import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.models import tiling
from tests.helpers import assert_close, create_images, create_segmenter


def create_unet(level_count, stride=2):
    x = images = keras.Input((None, None, 1))
    skips = []
    for _ in range(level_count):
        skips.append(x)
        x = layers.Add()([layers.Conv2D(1, size, stride, "same")(x) for size in (1, 3)])
    for skip in reversed(skips):
        x = layers.Add()([layers.UpSampling2D(stride)(x), skip])
    return keras.Model(images, x)


def create_pooling_model(pooling_class):
    images = keras.Input((None, None, 1))
    return keras.Model(images, images * pooling_class(keepdims=True)(images))


def create_stack(*stack):
    return keras.Sequential([keras.Input((None, None, 1)), *stack])


MODELS = {
    "local": create_segmenter,
    "dilated": lambda: create_stack(layers.Conv2D(2, 3, padding="same", dilation_rate=(3, 13))),
    "wide": lambda: create_stack(layers.Conv2D(2, 3, padding="same", dilation_rate=30)),
    "group normalization": lambda: create_stack(layers.GroupNormalization(1)),
    "average pooling": lambda: create_pooling_model(layers.GlobalAveragePooling2D),
    "max pooling": lambda: create_pooling_model(layers.GlobalMaxPooling2D),
}


@pytest.mark.parametrize("name", MODELS)
def test_tiles_are_used_only_where_they_give_the_outputs_for_the_whole_image(name, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE_SIZE", 24)
    monkeypatch.setattr(tiling, "_MAX_MARGIN", 16)
    model, images, sizes = MODELS[name](), create_images(3, shape=(40, 58, 1)), set()
    images[:, :10, :10] *= 9
    outputs = tiling.predict_in_tiles(model, images, lambda x: sizes.add(x.shape[1:3]) or x)
    assert_close(np.stack(list(outputs)), model(images))
    assert sizes == {{"local": (24, 24), "dilated": (24, 52)}.get(name, (40, 58))}


@pytest.mark.parametrize(
    ("level_count", "stride", "expected"), [(5, 2, 64), (8, 2, 256), (4, 3, 81)]
)
def test_the_size_multiple_fits_the_deepest_level(level_count, stride, expected):
    assert tiling.find_size_multiple(create_unet(level_count, stride)) == expected


@pytest.mark.parametrize("model_size", [None, 8])
def test_images_keep_their_sizes_and_their_order(model_size):
    model = keras.Sequential([keras.Input((model_size, model_size, 1)), layers.Rescaling(2)])
    images = [create_images(1, shape=(*size, 1))[0] for size in [(3, 21), (3, 21), (9, 1)]]
    assert_close(list(tiling.predict_in_tiles(model, images)), [2 * x for x in images])
