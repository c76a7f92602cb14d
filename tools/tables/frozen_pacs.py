"""The default model on PACS, through `compare`: a frozen DINOv2-S, and a ResNet-18 that it teaches.

Each target is scored on all of its images, except for those of a support set.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import keras_fact as kf
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.features.head_fitter import fit_probe
from keras_fact.adaptation.recipe import Recipe
from tools import datasets
from tools.records import Record
from tools.suite import frozen_domains
from tools.tables import resnet
from tools.tables.runs import RunConfig, Runs, compute_scores

_STUDENT_PAIR, _STUDENT_SIZE, _STUDENT_STEPS = ("photo", "cartoon"), 112, 300
_STUDENT_LEARNING_RATE = 3e-4
_read_domain = functools.cache(frozen_domains.read_domain)
_load_classifier = functools.cache(frozen_domains.load_classifier)


def generate_runs(config: RunConfig) -> Runs:
    methods: dict[str, Callable[..., Record]] = {
        "linear probe": _score_probe,
        "source only": functools.partial(_score_unlabeled, row_name="source only"),
        "no labels": _score_unlabeled,
        "20 labels": functools.partial(_score_labeled, seed=config.seed),
    }
    for target in datasets.PACS_DOMAINS:
        others = tuple(x for x in datasets.PACS_DOMAINS if x != target)
        for sources in *zip(others), others:
            task = f"{sources[0] if len(sources) == 1 else 'others'} to {target}"
            for method, score in methods.items():
                run = functools.partial(score, config.data_dir, sources, target)
                yield {"task": task, "method": method}, run


def generate_student_runs(config: RunConfig) -> Runs:
    (source, target), steps = _STUDENT_PAIR, config.steps or _STUDENT_STEPS
    size = config.image_size or _STUDENT_SIZE

    def train_resnet(has_teacher: bool) -> Record:
        test = datasets.read_pacs(config.data_dir, target, "test", size)
        data = datasets.read_pacs(config.data_dir, source, "test", size)
        if has_teacher:
            result: Any = _compare(config.data_dir, (source,), target)
            teacher, images = (
                result.models[result.recommended],
                _read_domain(config.data_dir, target)[0],
            )
            data = test[0], result.task.predictor.predict_outputs(teacher, images).argmax(axis=1)
        recipe = Recipe(steps, 32, _STUDENT_LEARNING_RATE, from_logits=True, seed=config.seed)
        return compute_scores(recipe.train(resnet.load_resnet(size), data, None, [])[0], test)

    settings = {"task": f"{source} to {target}", "steps": steps, "image_size": size}
    for method, has_teacher in ("source only", False), ("student", True):
        yield settings | {"method": method}, functools.partial(train_resnet, has_teacher)


@functools.lru_cache(maxsize=1)
def _compare(
    data_dir: Path, sources: tuple[str, ...], target: str, labeled_rows: tuple[int, ...] = ()
) -> Comparison:
    images, labels = _read_domain(data_dir, target)
    rows = list(labeled_rows)
    return kf.compare(
        _load_classifier(datasets.PACS_CLASS_COUNT),
        [_read_domain(data_dir, name) for name in sources],
        (images, labels),
        support_set=(images[rows], labels[rows]) if rows else None,
        from_logits=True,
    )


def _score_probe(data_dir: Path, sources: tuple[str, ...], target: str) -> Record:
    views = [frozen_domains.load_views(data_dir, name)[0] for name in sources]
    head = fit_probe(views)
    features, one_hot = frozen_domains.load_views(data_dir, target)[0]
    is_correct = head.compute_logits(features).argmax(axis=1) == one_hot.argmax(axis=1)
    return {"accuracy": round(100 * float(np.mean(is_correct)), 2)}


def _score_unlabeled(
    data_dir: Path, sources: tuple[str, ...], target: str, row_name: str | None = None
) -> Record:
    return _get_scores(_compare(data_dir, sources, target), row_name)


def _score_labeled(data_dir: Path, sources: tuple[str, ...], target: str, seed: int) -> Record:
    rows = _compare(data_dir, sources, target).select_review_indices(seed=seed)
    return _get_scores(_compare(data_dir, sources, target, tuple(rows)))


def _get_scores(result: Comparison, row_name: str | None = None) -> Record:
    row = next(x for x in result.rows if x["method"] == (row_name or result.recommended))
    scores = {"accuracy": round(100 * row["accuracy"], 2), "loss": round(row["loss"], 3)}
    return scores | {"kept": row["method"]}
