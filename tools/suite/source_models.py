"""The user's models in the suite. Each is trained once, on stock layers."""

import zlib
from pathlib import Path

import keras
from keras import layers

from keras_fact.adaptation.recipe import AugmentSource
from keras_fact.backend import write_atomically
from tools import datasets
from tools.datasets import LabeledImages
from tools.suite.domains import LARGE_IMAGE_SIZE
from tools.tables import resnet
from tools.tables.crop_flip_jitter import RandomCropFlipJitter

_STEPS, _BATCH_SIZE, _LEARNING_RATE = 1500, 32, 3e-3
_RESNET_STEPS, _RESNET_LEARNING_RATE = 300, 4e-3


def load_source_model(name: str, source: LabeledImages, model_dir: Path, seed: int) -> keras.Model:
    """Return the small network of the domain `name`. Train it if `model_dir` lacks it."""
    path = model_dir / f"{name.replace(' ', '_')}_{seed}.keras"
    if not path.exists():
        keras.utils.set_random_seed(zlib.crc32(path.stem.encode()) % 2**31)
        images, labels = source
        model = create_network(images.shape[1:], int(labels.max()) + 1)
        schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, _STEPS)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(schedule), loss)
        model.fit(images, labels, _BATCH_SIZE, _STEPS * _BATCH_SIZE // len(labels), verbose=0)
        with write_atomically(path) as temporary_path:
            model.save(temporary_path)
    return keras.saving.load_model(path, compile=False)


def load_resnet(left_out: str, data_dir: Path, model_dir: Path, seed: int) -> keras.Model:
    """Return a ResNet-18 of the other PACS domains. Fine-tune it if `model_dir` lacks it."""
    keras.utils.set_random_seed(seed)
    model = resnet.load_resnet(LARGE_IMAGE_SIZE)
    path = model_dir / f"without_{left_out}_{seed}.weights.h5"
    if not path.exists():
        sources = datasets.read_pacs_sources(data_dir, left_out, "train", LARGE_IMAGE_SIZE)
        schedule = keras.optimizers.schedules.CosineDecay(_RESNET_LEARNING_RATE, _RESNET_STEPS)
        optimizer = keras.optimizers.SGD(schedule, momentum=0.9, nesterov=True)
        objectives = [AugmentSource(RandomCropFlipJitter())]
        resnet.fine_tune_model(model, sources, objectives, optimizer, _RESNET_STEPS, seed)
        with write_atomically(path) as temporary_path:
            model.save_weights(temporary_path)
    model.load_weights(path)
    return model


def create_network(input_shape: tuple[int, ...], class_count: int) -> keras.Model:
    """Return three convolutions and two dense layers, with `BatchNormalization`."""

    def normalize(layer: layers.Layer) -> list[layers.Layer]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU()]

    stack = [keras.Input(input_shape), layers.Rescaling(1 / 127.5, offset=-1)]
    for filters in 16, 32, 64:
        stack += normalize(layers.Conv2D(filters, 3, padding="same", use_bias=False))
        stack.append(layers.MaxPooling2D() if filters < 64 else layers.Flatten())
    stack += [*normalize(layers.Dense(96, use_bias=False)), layers.Dense(class_count)]
    return keras.Sequential(stack)
