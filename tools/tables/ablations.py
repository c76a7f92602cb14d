"""Both papers' ablation rows, on MNIST to SVHN. FACT's never see the target."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from keras_fact.adaptation.recipe import AugmentSource, Recipe
from keras_fact.experiments.networks import digits_network
from keras_fact.layers import FourierAmplitudeMix
from keras_fact.objectives import FACT, MEC, Entropy, Objective, SelfEnsembling
from tools import datasets
from tools.records import Record
from tools.tables.runs import RunConfig, Runs, compute_scores

IMAGE_SIZE = 16
PAPER_MEC: dict[str, Any] = {
    "weight": 0.1,
    "ramp": 0,
    "augment_source": False,
    "perturb_both": True,
}


class Ablation(NamedTuple):
    create_objective: Callable[[], Objective]
    network_options: tuple[tuple[str, Any], ...] = ()
    teacher_momentum: float = Recipe.teacher_momentum


def _create_paper_fact(**overrides: Any) -> FACT:
    paper: dict[str, Any] = {"augmenter": FourierAmplitudeMix()}
    return FACT(**paper | overrides)


ABLATIONS = {
    "whitening alone": Ablation(lambda: Entropy(0)),
    "paper's DWT": Ablation(lambda: Entropy(0.1, ramp=0)),
    "paper's MEC": Ablation(lambda: MEC(**PAPER_MEC)),
    "paper's MEC with a teacher": Ablation(lambda: MEC(**PAPER_MEC, mean_teacher=True)),
    "SelfEnsembling": Ablation(SelfEnsembling),
    "SelfEnsembling without its threshold": Ablation(lambda: SelfEnsembling(threshold=0)),
    "MEC": Ablation(MEC),
    "MEC, groups of 1": Ablation(MEC, (("group_size", 1),)),
    "MEC, groups of 8": Ablation(MEC, (("group_size", 8),)),
    "MEC, 1 whitening layer": Ablation(MEC, (("whitened_layers", 1),)),
    "MEC, 3 whitening layers": Ablation(MEC, (("whitened_layers", 3),)),
    "source only": Ablation(AugmentSource),
    "FACT": Ablation(FACT),
    "FACT at T = 1, weight 1": Ablation(lambda: FACT(1, temperature=1)),
    "FACT on both views": Ablation(lambda: FACT(both_views=True)),
    "FACT without consistency": Ablation(lambda: FACT(0)),
    "paper's FACT": Ablation(_create_paper_fact),
    "mix only": Ablation(lambda: _create_paper_fact(weight=0)),
    "no teacher": Ablation(_create_paper_fact, teacher_momentum=0),
    "no mix": Ablation(lambda: _create_paper_fact(augmenter=keras.layers.Identity())),
    "a2o only": Ablation(lambda: _create_paper_fact(o2a=False)),
    "o2a only": Ablation(lambda: _create_paper_fact(a2o=False)),
    "swap": Ablation(lambda: _create_paper_fact(augmenter=FourierAmplitudeMix((1, 1), window=0.1))),
}


def generate_runs(config: RunConfig) -> Runs:
    read_split = functools.cache(
        functools.partial(datasets.read_npz, config.data_dir, image_size=IMAGE_SIZE)
    )
    steps = config.steps or 800

    def run_ablation(ablation: Ablation) -> Record:
        recipe = Recipe(steps, seed=config.seed, teacher_momentum=ablation.teacher_momentum)
        network = digits_network((IMAGE_SIZE, IMAGE_SIZE, 1), **dict(ablation.network_options))
        objective = ablation.create_objective()
        target = read_split("svhn", "train")[0] if objective.needs_target else None
        model, _ = recipe.train(network, read_split("mnist", "train"), target, [objective])
        return compute_scores(model, read_split("svhn", "test")) | {
            "uses_target": objective.needs_target
        }

    for name, ablation in ABLATIONS.items():
        settings = {"task": "mnist to svhn", "method": name, "steps": steps}
        yield settings, functools.partial(run_ablation, ablation)
