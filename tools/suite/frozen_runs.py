"""The label-shift scenarios for a frozen backbone, as the library's heads on cached features."""

import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_fact.adaptation.features.discriminant import DomainAligner, HeadTrainer, LabeledRows
from keras_fact.adaptation.features.head_fitter import fit_probe
from keras_fact.adaptation.pseudo_labels import create_labelers
from keras_fact.selection import Assumption, Predictions
from tools.datasets import PACS_DOMAINS
from tools.suite import scenarios
from tools.suite.frozen_domains import load_views
from tools.suite.saved_runs import SavedRun
from tools.suite.scenarios import MIXES, NO_SHIFT, SMALL_TARGET, WHOLE_TARGET, Scenario

# No constant may be tuned on a pair with this domain.
HELD_OUT_DOMAIN = "cartoon"
_SEEDS = 0, 1


def generate_scenarios() -> Iterator[Scenario]:
    """Yield the mixes of each pair of PACS domains, and `NO_SHIFT` for each domain."""
    for source, target in itertools.product(PACS_DOMAINS, repeat=2):
        for mix in [NO_SHIFT] if source == target else MIXES[:-1]:
            seeds = _SEEDS[:1] if mix == WHOLE_TARGET else _SEEDS
            yield from (Scenario(source, target, mix, seed) for seed in seeds)


def execute_run(name: str, scenario: Scenario, data_dir: Path) -> SavedRun:
    """Run one of `scoring.SELECTED_RUNS`, from the probe that `compare` fits to the source."""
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
    trained = {Assumption.NONE: baseline}
    if name == "compare":
        trained[Assumption.STYLE_SHIFT_ONLY] = DomainAligner(views, sample).fit()
    trained |= {x.assumption: trainer.train(x) for x in labelers}
    candidates = [
        Predictions(assumption, p := head.compute_probabilities(sample), p[:0], trainer.neighbors)
        for assumption, head in trained.items()
    ]
    classes = {str(key): x.compute_logits(features).argmax(axis=1) for key, x in trained.items()}
    return SavedRun(one_hot.argmax(axis=1), classes, candidates)
