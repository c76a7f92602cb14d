"""The models that the benchmark's user starts from. Each is trained once, on the source."""

from pathlib import Path

import keras
from keras import layers

from keras_fact.backend import write_atomically
from keras_fact.models import backbones
from tools.sites.by_hand import FineTuner
from tools.sites.pairs import Pair, PairData
from tools.tables import resnet

SMALL, FROZEN, RESNET = "small network", "frozen DINOv2-S", "ResNet-18"
FOUNDATION_PRESET = "hf://facebook/dinov2-small"
_CACHE_DIRECTORY = Path("build/sites")
# The steps and the learning rate of each network's training on the source.
_SOURCE_RUNS = {SMALL: (1000, 3e-3), RESNET: (100, 3e-4)}
_RESNET_SIZE = 72


def get_image_size(name: str, pair: Pair) -> int:
    return 32 if name == SMALL else 56 if pair.dataset == "digits" else 112


def load_model(name: str, pair: Pair, data: PairData) -> keras.Model:
    """Return a network that has learned the source, or the frozen backbone with a new head."""
    keras.utils.set_random_seed(0)
    size = get_image_size(name, pair)
    if name == FROZEN:
        model = backbones.load_preset(FOUNDATION_PRESET, (size, size), data.class_count)
        backbones.freeze_transformer(model)
        return model
    model = (_create_small_network if name == SMALL else _create_resnet)(size, data.class_count)
    path = _CACHE_DIRECTORY / f"{name.split()[0].lower()}_{pair.source}.weights.h5"
    if not path.exists():
        steps, learning_rate = _SOURCE_RUNS[name]
        tuner = FineTuner(keras.Model(model.inputs[0], model.outputs[0]), pair.flips)
        tuner.fit([data.source], steps, learning_rate)
        with write_atomically(path) as temporary_path:
            model.save_weights(temporary_path)
    model.load_weights(path)
    return model


def _create_small_network(image_size: int, class_count: int) -> keras.Model:
    stack = [keras.Input((image_size, image_size, 3)), layers.Rescaling(1 / 127.5, offset=-1)]
    for filters, strides in (16, 2), (32, 2), (64, 2), (64, 1):
        stack.append(layers.Conv2D(filters, 3, strides, padding="same", use_bias=False))
        stack += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(class_count)])


def _create_resnet(image_size: int, class_count: int) -> keras.Model:
    """Return a ResNet-18 that shrinks its images, to the least size that oneDNN trains fast."""
    network = resnet.load_resnet(_RESNET_SIZE, class_count)
    stack = [keras.Input((image_size, image_size, 3)), layers.Resizing(*[_RESNET_SIZE] * 2)]
    return keras.Sequential([*stack, network])
