"""Small networks to train from scratch."""

from typing import Any

import keras
from keras import layers

from keras_fact.layers import DomainWhitening


def digits_network(
    input_shape: tuple[int, int, int] = (28, 28, 1),
    classes: int = 10,
    *,
    group_size: int = 4,
    whitened_layers: int = 2,
) -> keras.Sequential:
    """Return the digits network of Roy et al. (2019). It maps pixels of 0–255 to logits.

    Args:
        input_shape: Height, width and channels.
        classes: The number of logits.
        group_size: The group size of the whitening layers.
        whitened_layers: How many of the first four normalizations whiten. The others are batch
            normalization per domain.
    """

    def create_normalization(depth: int) -> DomainWhitening:
        return DomainWhitening(group_size if depth < whitened_layers else 1)

    stack = [keras.Input(input_shape), layers.Rescaling(1 / 127.5, offset=-1)]
    for depth, filters in enumerate((32, 48)):
        convolution = layers.Conv2D(filters, 5, padding="same", use_bias=False)
        # Pooling before the ReLU gives the same values for a quarter of the work.
        stack += [convolution, create_normalization(depth), layers.MaxPooling2D(), layers.ReLU()]
    stack.append(layers.Flatten())
    for depth in 2, 3:
        stack += [layers.Dense(100, use_bias=False), create_normalization(depth), layers.ReLU()]
    stack += [layers.Dense(classes, use_bias=False), DomainWhitening(1)]
    return keras.Sequential(stack, name="digits")


def compact_network(
    input_shape: tuple[int, int, int], classes: int = 10, *, width: int = 12, group_size: int = 4
) -> keras.Sequential:
    """Return four convolutions for images of 16 to 32 px, which map pixels of 0–255 to logits.

    Args:
        input_shape: Height, width and channels.
        classes: The number of logits.
        width: The convolutions have 3, 4, 8 and 12 times as many filters. A multiple of 4.
        group_size: The group size of the first two normalizations.
    """

    def create_block(filters: int, size: int, *settings: Any) -> list[layers.Layer]:
        convolution = layers.Conv2D(filters * width, *settings, use_bias=False)
        return [convolution, DomainWhitening(size), layers.ReLU()]

    return keras.Sequential(
        [
            keras.Input(input_shape),
            _create_standardization(),
            *create_block(3, group_size, 5, 2, "same"),
            *create_block(4, group_size, 3, 1, "same"),
            layers.MaxPooling2D(),
            *create_block(8, 1, 3, 1, "same"),
            *create_block(12, 1, 3),
            layers.GlobalAveragePooling2D(),
            layers.Dense(classes, use_bias=False),
            DomainWhitening(1),
        ],
        name="compact",
    )


def glyph_network(
    input_shape: tuple[int, int, int], classes: int = 10, *, width: int = 16, group_size: int = 4
) -> keras.Sequential:
    """Return a network for centered glyphs of 16 to 32 px. It maps pixels of 0–255 to logits.

    Unlike `compact_network` it keeps each feature's position, without which digits merge.

    Args:
        input_shape: Height, width and channels.
        classes: The number of logits.
        width: The convolutions have 2, 3 and 6 times as many filters, and the dense layer after
            them 8 times as many units. A multiple of 4.
        group_size: The group size of the first two normalizations.
    """

    def create_block(filters: int, kernel: int, stride: int, size: int) -> list[layers.Layer]:
        convolution = layers.Conv2D(filters * width, kernel, stride, "same", use_bias=False)
        return [convolution, DomainWhitening(size)]

    stack = [keras.Input(input_shape), _create_standardization()]
    stack += [*create_block(2, 5, 2, group_size), layers.ReLU()]
    stack += [*create_block(3, 3, 1, group_size), layers.MaxPooling2D(), layers.ReLU()]
    stack += [*create_block(6, 3, 1, 1), layers.MaxPooling2D(3, 2), layers.ReLU(), layers.Flatten()]
    stack += [layers.Dense(8 * width, use_bias=False), DomainWhitening(1), layers.ReLU()]
    stack += [layers.Dense(classes, use_bias=False), DomainWhitening(1)]
    return keras.Sequential(stack, name="glyph")


def unet(channels: int = 3, classes: int = 2, *, width: int = 8) -> keras.Model:
    """Return a small U-Net, which maps pixels of 0–255 to logits at any multiple of 8 px.

    Args:
        channels: The images' channels.
        classes: The number of logits for each pixel.
        width: The four levels have 1, 2, 4 and 4 times as many filters.
    """

    def convolve(x: Any, filters: int) -> Any:
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.95)(x))

    images = keras.Input((None, None, channels))
    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
    # Fine structures have little contrast beside the illumination, so they are amplified. The
    # bound keeps a hard edge, as of a field of view, from dominating the statistics.
    local_mean = layers.AveragePooling2D((15, 1), 1, "same")(x)
    local_mean = layers.AveragePooling2D((1, 15), 1, "same")(local_mean)
    details = layers.Activation("tanh")(layers.Rescaling(12)(layers.Subtract()([x, local_mean])))
    x = layers.Concatenate()([x, details])
    skips: list[Any] = []
    for factor in 1, 2, 4, 4:
        x = layers.MaxPooling2D()(x) if skips else x
        skips.append(x := convolve(convolve(x, factor * width), factor * width))
    for skip in reversed(skips[:-1]):
        x = layers.Add()([layers.UpSampling2D()(convolve(x, skip.shape[-1])), skip])
    return keras.Model(images, layers.Conv2D(classes, 1)(convolve(x, width)), name="unet")


def regression_network(input_shape: tuple[int, int, int], outputs: int = 1) -> keras.Sequential:
    """Return three convolutions for images of 16 to 64 px, which map pixels of 0–255 to values.

    Args:
        input_shape: Height, width and channels.
        outputs: The number of values.
    """
    stack = [keras.Input(input_shape), layers.Rescaling(1 / 127.5, offset=-1)]
    for filters in 24, 48, 64:
        stack += [
            layers.Conv2D(filters, 3, 2, "same", use_bias=False),
            DomainWhitening(1),
            layers.ReLU(),
        ]
    stack += [layers.Flatten(), layers.Dense(64, use_bias=False), DomainWhitening(1), layers.ReLU()]
    stack.append(layers.Dense(outputs))
    return keras.Sequential(stack, name="regression")


def _create_standardization() -> layers.Layer:
    """Give each image the same brightness and contrast. ε limits the gain on flat images."""
    return layers.LayerNormalization(axis=(1, 2, 3), epsilon=25, center=False, scale=False)
