"""The pretrained ResNet-18 of the photo benchmarks, and its fine-tuning without conversion."""

from collections.abc import Sequence

import keras

import keras_fact as kf
from keras_fact.data.sampler import BatchSampler
from keras_fact.models import backbones
from keras_fact.objectives import Objective
from tools.datasets import PACS_CLASS_COUNT, LabeledImages

# The torchvision weights from which FACT's authors start.
PRESET = "hf://timm/resnet18.tv_in1k"
BATCH_SIZE = 32


def load_resnet(image_size: int, class_count: int = PACS_CLASS_COUNT) -> keras.Model:
    """Return the preset with a new head, as a Functional model from pixels of 0–255 to logits."""
    size = image_size, image_size
    model = backbones.load_preset(PRESET, size, class_count)
    # A KerasHub classifier's own `predict` needs TensorFlow.
    converter = backbones.get_image_converter(model)
    network = keras.Model(model.input, model.output)
    return backbones.prepend_converter(network, converter, keras.layers.InputLayer, size)


def fine_tune_model(
    model: keras.Model,
    sources: list[LabeledImages],
    objectives: Sequence[Objective],
    optimizer: keras.optimizers.Optimizer,
    steps: int,
    seed: int,
) -> None:
    """Train `model` in place for `steps` batches, with its own batch normalization."""
    trainer = kf.Trainer(model, objectives, guard=False)
    trainer.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    sampler = BatchSampler(sources, None, BATCH_SIZE, seed)
    batches = sampler.iterate_forever()
    trainer.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)
