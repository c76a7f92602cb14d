"""The images and models of the benchmarks."""

import io
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

from keras_fact.backend import Tensor, to_numpy

IMAGE_SIZE = 224
CLASS_COUNT = 7


def create_smooth_images(count: int, seed: int = 0, image_size: int = IMAGE_SIZE) -> np.ndarray:
    """Return random float images of 0–255, which differ in their low frequencies."""
    coarse = np.random.default_rng(seed).uniform(0, 255, (count, 6, 6, 3))
    return to_numpy(ops.image.resize(np.float32(coarse), (image_size, image_size)))


def create_labeled_noise(
    count: int, image_size: int, channels: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Return uniform uint8 pixels, and labels that cycle through `CLASS_COUNT` classes."""
    shape = count, image_size, image_size, channels
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype="uint8")
    return pixels, np.arange(count) % CLASS_COUNT


def write_jpegs(directory: Path, count: int, image_size: int) -> None:
    """Write `count` noisy images into `CLASS_COUNT` subdirectories of `directory`."""
    noise = np.random.default_rng(0).normal(0, 8, (image_size, image_size, 3))
    images = np.clip(create_smooth_images(CLASS_COUNT, image_size=image_size) + noise, 0, 255)
    encoded = [io.BytesIO() for _ in images]
    for image, buffer in zip(images, encoded, strict=True):
        Image.fromarray(image.astype("uint8")).save(buffer, "JPEG", quality=90)
    for index in range(count):
        label = index % CLASS_COUNT
        (directory / str(label)).mkdir(parents=True, exist_ok=True)
        (directory / str(label) / f"{index}.jpg").write_bytes(encoded[label].getvalue())


def create_small_network(image_size: int) -> keras.Model:
    """Return three strided convolutions with batch normalization, and a linear head."""
    stack = [keras.Input((image_size, image_size, 3)), layers.Rescaling(1 / 255)]
    for filters in 32, 64, 64:
        stack += [layers.Conv2D(filters, 3, 2), layers.BatchNormalization(), layers.ReLU()]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(CLASS_COUNT)])


def create_resnet18(image_size: int = IMAGE_SIZE) -> keras.Model:
    """Return ResNet-18 with random weights, in the global dtype policy."""

    def apply_convolution(x: Tensor, filters: int, kernel: int, stride: int) -> Tensor:
        x = layers.Conv2D(filters, kernel, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    inputs = keras.Input((image_size, image_size, 3))
    x = layers.ReLU()(apply_convolution(layers.Rescaling(1 / 255)(inputs), 64, 7, 2))
    x = layers.MaxPooling2D(3, 2, "same")(x)
    for filters in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = filters // x.shape[-1]
        residual = layers.ReLU()(apply_convolution(x, filters, 3, stride))
        residual = apply_convolution(residual, filters, 3, 1)
        x = layers.ReLU()(
            residual + (apply_convolution(x, filters, 1, stride) if stride > 1 else x)
        )
    return keras.Model(inputs, layers.Dense(CLASS_COUNT)(layers.GlobalAveragePooling2D()(x)))


def compile_model(model: keras.Model, use_adam: bool = False) -> keras.Model:
    """Compile with the optimizer of FACT's paper or, with `use_adam`, that of DWT's."""
    if use_adam:
        optimizer = keras.optimizers.Adam(weight_decay=5e-4)
    else:
        optimizer = keras.optimizers.SGD(1e-3, 0.9, nesterov=True, weight_decay=5e-4)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
