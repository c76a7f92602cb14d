"""Candidates that take the target's normalization statistics, without training."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np

from keras_fact.adaptation.candidate import (
    ALL_STATISTICS,
    EARLY_STATISTICS,
    SOURCE_ONLY,
    Candidate,
    Candidates,
    get_baseline,
)
from keras_fact.adaptation.problem import Problem
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.conversion.copying import copy_with_metadata
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import graph, inference, inspection
from keras_fact.selection import Assumption

PER_DOMAIN = "statistics per domain"


def generate_with_target_statistics(
    problem: Problem, candidates: Candidates
) -> Iterator[Candidate]:
    """Yield a copy with the target's statistics in its early layers, and one with them in all.

    A frozen backbone gets a head that standardizes each domain's features instead.
    """
    task, start = problem.task, get_baseline(candidates)
    if isinstance(task, Classification) and task.source_views:
        yield Candidate(PER_DOMAIN, task.head_fitter.fit_per_domain(), Assumption.STYLE_SHIFT_ONLY)
    if task.backbone or not inspection.has_statistics(start.network):
        return
    if task.restyles_source:
        start = candidates.get(SOURCE_ONLY, start)
    for name, assumption, select_layers in (
        (EARLY_STATISTICS, Assumption.STYLE_SHIFT, inspection.select_early_layers),
        (ALL_STATISTICS, Assumption.STYLE_SHIFT_ONLY, list),
    ):
        network = copy_with_metadata(start.network)
        layers = [x.layer for x in graph.get_calls(network) if isinstance(x.layer, DomainWhitening)]
        if selected := select_layers([x for x in layers if x.adapt_when_frozen]):
            measure_statistics(network, selected, task.target_sample)
            yield Candidate(name, network, assumption)


def measure_statistics(
    model: keras.Model, layers: Sequence[DomainWhitening], images: np.ndarray
) -> None:
    """Replace the target's statistics in `layers` with those of `images`."""
    for layer in layers:
        layer.updates.assign([layer.updates[domains.SOURCE_SLOT], 0])

    def measure_batch(batch: np.ndarray) -> object:
        with domains.use_scope(domains.TrainingScope([domains.Slice("target", len(batch))])):
            return inference.call_classifier(model, batch)

    others = [layer for layer in inspection.get_whitening_layers(model) if layer not in layers]
    with graph.override_attribute(others, "adapt_when_frozen", False):
        inference.map_batches(measure_batch, images, inference.choose_batch_size(images))
