"""FACT in its published PACS setting, and with this library's defaults, against plain training.

All have the paper's optimizer, steps and augmentation.

The last step is scored, where the paper selects a checkpoint on the sources' validation lists.
"""

import functools
import math

import keras

from keras_fact.adaptation.recipe import AugmentSource
from keras_fact.layers import FourierAmplitudeMix
from keras_fact.objectives import FACT, Objective
from tools import datasets
from tools.records import Record
from tools.tables import resnet
from tools.tables.crop_flip_jitter import RandomCropFlipJitter
from tools.tables.runs import RunConfig, Runs, compute_scores

EPOCHS = 50
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 1e-3, 0.9, 5e-4


def generate_runs(config: RunConfig) -> Runs:
    image_size = config.image_size or 224

    def run_method(left_out: str, method: str, steps: int) -> Record:
        sources = datasets.read_pacs_sources(config.data_dir, left_out, "train", image_size)
        objectives: list[Objective] = [AugmentSource(RandomCropFlipJitter(0.4))]
        if method == "FACT()":
            objectives.append(FACT())
        elif method == "paper's FACT":
            mix = FourierAmplitudeMix(value_range=(0, 255), dtype="float32")
            objectives.append(FACT(augmenter=mix))
        model = resnet.load_resnet(image_size)
        optimizer = _create_optimizer(steps)
        resnet.fine_tune_model(model, sources, objectives, optimizer, steps, config.seed)
        test = datasets.read_pacs(config.data_dir, left_out, "test", image_size)
        return compute_scores(model, test)

    for left_out in datasets.PACS_DOMAINS:
        steps = config.steps or _count_paper_steps(config, left_out)
        for method in "plain", "paper's FACT", "FACT()":
            settings = {
                "task": left_out,
                "method": method,
                "steps": steps,
                "image_size": image_size,
            }
            yield settings, functools.partial(run_method, left_out, method, steps)


def _count_paper_steps(config: RunConfig, left_out: str) -> int:
    lists = [
        datasets.get_pacs_list_path(config.data_dir, domain, "train")
        for domain in datasets.PACS_DOMAINS
        if domain != left_out
    ]
    image_count = sum(len(path.read_bytes().splitlines()) for path in lists)
    return EPOCHS * math.ceil(image_count / resnet.BATCH_SIZE)


def _create_optimizer(steps: int) -> keras.optimizers.Optimizer:
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay(
        [int(0.8 * steps)], [LEARNING_RATE, LEARNING_RATE / 10]
    )
    # The paper's decay is added to the gradient, so momentum accumulates it. Keras's is decoupled.
    weight_decay = WEIGHT_DECAY / (1 - MOMENTUM)
    return keras.optimizers.SGD(schedule, MOMENTUM, nesterov=True, weight_decay=weight_decay)
