"""The label-shift scenarios for a frozen backbone, as the library's heads on cached features."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_fact.adaptation.features.discriminant import HeadTrainer, LabeledRows
from keras_fact.adaptation.features.head_fitter import fit_probe
from keras_fact.adaptation.pseudo_labels import create_labelers
from keras_fact.selection import Assumption, Predictions
from tools.suite import fitting, scenarios
from tools.suite.frozen_domains import load_views
from tools.suite.saved_runs import SavedRun
from tools.suite.scenarios import MIXES, NO_SHIFT, SMALL_TARGET, Scenario

TUNING_PAIRS = (
    ("art_painting", "cartoon"),
    ("art_painting", "photo"),
    ("cartoon", "art_painting"),
    ("cartoon", "sketch"),
    ("photo", "cartoon"),
    ("photo", "sketch"),
    ("sketch", "art_painting"),
    ("sketch", "photo"),
    ("cifar9", "stl9"),
    ("mnist", "svhn"),
    ("svhn", "mnist"),
)
# No constant may be fitted to these. Each PACS domain is once a source and once a target.
HELD_OUT_PAIRS = (
    ("art_painting", "sketch"),
    ("sketch", "cartoon"),
    ("cartoon", "photo"),
    ("photo", "art_painting"),
    ("stl9", "cifar9"),
)
RUNS = ("adapt", "compare", "adapt-prior", "compare-prior")
FIELDS: fitting.Fields = {
    Assumption.ANY_PRIOR: ("neighbor_gain", "class_alignment", "sampling_error"),
    Assumption.UNIFORM_PRIOR: (
        "neighbor_gain",
        "class_alignment",
        "baseline_agreement",
        "sampling_error",
    ),
    Assumption.GIVEN_PRIOR: ("neighbor_gain", "sampling_error"),
}
MIN_REFERENCE_KAPPAS = 0.62, 0.66, 0.7
# Failures at seeds 0 to 2 of the held-out pairs led to changes, so other draws score them.
_TUNING_SEEDS, _HELD_OUT_SEEDS = (0,), (3, 4)


def generate_scenarios(is_held_out: bool) -> Iterator[Scenario]:
    """Yield each pair's mixes. `NO_SHIFT` occurs once for each source of a tuning pair."""
    sources, seeds = set(), _HELD_OUT_SEEDS if is_held_out else _TUNING_SEEDS
    for source, target in HELD_OUT_PAIRS if is_held_out else TUNING_PAIRS:
        mixes = MIXES[:-1] if is_held_out or source in sources else MIXES
        sources.add(source)
        yield from (Scenario(source, target, mix, seed) for mix in mixes for seed in seeds)


def execute_run(name: str, scenario: Scenario, data_dir: Path) -> SavedRun:
    """Run one of `RUNS`. The baseline of each is the probe that `compare` fits to the source."""
    rng = np.random.default_rng(zlib.crc32(repr(scenario).encode()))
    views, target = load_views(data_dir, scenario.source), load_views(data_dir, scenario.target)[0]
    if scenario.mix == NO_SHIFT:
        # The restyled view is left out, because it has copies of the target's images.
        halves = np.array_split(rng.permutation(len(views[0].features)), 2)
        source, target = (LabeledRows(*(x[rows] for x in views[0])) for rows in halves)
        views = [source]
    rows = scenarios.draw_rows(target.class_weights.argmax(axis=1), scenario.mix, rng)
    features, one_hot = (x[rows] for x in target)
    sample = features[: scenarios.SMALL_TARGET_SIZE if scenario.mix == SMALL_TARGET else None]

    baseline = fit_probe(views)
    prior = one_hot.mean(axis=0) if name.endswith("prior") else None
    trainer = HeadTrainer(baseline, views * name.startswith("compare"), sample)
    labelers = create_labelers(one_hot.shape[1], prior, None, is_frozen=True)
    trained = {Assumption.NONE: baseline} | {x.assumption: trainer.train(x) for x in labelers}
    candidates = [
        Predictions(assumption, p := head.compute_probabilities(sample), p[:0], trainer.neighbors)
        for assumption, head in trained.items()
    ]
    classes = {str(key): x.compute_logits(features).argmax(axis=1) for key, x in trained.items()}
    return SavedRun(one_hot.argmax(axis=1), classes, candidates)
