"""The pairs of the DWT-MEC paper and one more, with the library's defaults."""

import functools

import keras

from keras_fact.adaptation.recipe import AugmentSource, Recipe
from keras_fact.experiments.networks import compact_network, glyph_network
from keras_fact.layers import RandomWarpStyle
from keras_fact.objectives import MEC
from tools import datasets
from tools.datasets import DIGIT_DATASETS, LabeledImages
from tools.records import Record
from tools.tables.runs import RunConfig, Runs, compute_scores

# The defaults were chosen without the last two.
PAIRS = (
    ("usps", "mnist"),
    ("svhn", "mnist"),
    ("mnist", "usps"),
    ("mnist", "svhn"),
    ("stl9", "cifar9"),
    ("cifar9", "stl9"),
    ("svhn", "usps"),
)


def generate_runs(config: RunConfig) -> Runs:
    """Adapt on the target's training images, and score on its test images."""

    def get_steps(source: str) -> int:
        return config.steps or (5000 if source in DIGIT_DATASETS else 10_000)

    def read_split(name: str, split: str) -> LabeledImages:
        return datasets.read_npz(config.data_dir, name, split, 28 if name in DIGIT_DATASETS else 32)

    # One source-only model serves all the targets of its source.
    @functools.cache
    def train_model(source: str, target: str | None) -> keras.Model:
        images, labels = read_split(source, "train")
        augmenter = RandomWarpStyle(flip=source not in DIGIT_DATASETS, dtype="float32")
        create_network = glyph_network if source in DIGIT_DATASETS else compact_network
        network = create_network(images.shape[1:], int(labels.max()) + 1)
        objective = MEC(augmenter=augmenter) if target else AugmentSource(augmenter)
        unlabeled = read_split(target, "train")[0] if target else None
        recipe = Recipe(get_steps(source), seed=config.seed)
        return recipe.train(network, (images, labels), unlabeled, [objective])[0]

    def run_method(source: str, target: str, method: str) -> Record:
        model = train_model(source, target if method == "MEC" else None)
        return compute_scores(model, read_split(target, "test"))

    for source, target in PAIRS:
        for method in "source only", "MEC":
            settings = {
                "task": f"{source} to {target}",
                "method": method,
                "steps": get_steps(source),
            }
            yield settings, functools.partial(run_method, source, target, method)
