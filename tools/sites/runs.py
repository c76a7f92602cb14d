"""The benchmark's runs: each pair and model, at each number of labels."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import cast

import keras
import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from keras_fact.adaptation.candidate import get_baseline
from keras_fact.adaptation.candidates.fine_tuning import generate_fine_tuned
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.data.support_set import LabeledImages
from tools.records import Record
from tools.sites import by_hand, user_models
from tools.sites.pairs import PAIRS, Pair, load_pair
from tools.sites.user_models import FROZEN, RESNET, SMALL
from tools.tables.runs import RunConfig, Runs

LABEL_COUNTS, DRAW_COUNT, MIN_ACCURACY = (20, 30, 60, 200), 3, 0.7
# By hand, with the labels only and with the source too. Each is the best of three, on tuning pairs.
_LEARNING_RATES = {SMALL: (1e-3, 1e-2), RESNET: (3e-4, 3e-4)}
# With one step more for each label, these are the steps of the library's fine-tuning.
_BASE_STEPS = 128


def generate_runs(config: RunConfig) -> Runs:
    create_case = functools.lru_cache(maxsize=1)(functools.partial(_Case, config.data_dir))

    def run(model: str, pair: Pair, draw: int, label_count: int) -> Record:
        return create_case(model, pair).score_run(draw, label_count)

    for model, pair in itertools.product((FROZEN, SMALL, RESNET), PAIRS):
        if model == RESNET and pair.dataset != "pacs":
            continue
        counts = [x for x in LABEL_COUNTS if 3 * x <= pair.target_size]
        draws = [(0, 20)] if model == RESNET else itertools.product(range(DRAW_COUNT), counts)
        for draw, label_count in (0, 0), *draws:
            settings = {"model": model, "data": pair.dataset, "task": pair.name, "draw": draw}
            settings |= {"label_count": label_count, "is_set_aside": pair.is_set_aside}
            yield settings, functools.partial(run, model, pair, draw, label_count)


class _Case:
    """One model on one pair. Its label-free candidates are trained once, for all rounds."""

    def __init__(self, data_dir: Path, name: str, pair: Pair) -> None:
        keras.utils.clear_session()
        self._name = name
        self._data = data = load_pair(data_dir, pair, user_models.get_image_size(name, pair))
        model = user_models.load_model(name, pair, data)
        self._problem = create_problem(
            model,
            data.source,
            data.pool[0],
            steps=Recipe.steps,
            from_logits=True,
            min_accuracy=MIN_ACCURACY,
            foundation_model=user_models.FOUNDATION_PRESET if name == RESNET else None,
        )
        self._task = cast(Classification, self._problem.task)
        self._tuner = None if name == FROZEN else by_hand.FineTuner(model, pair.flips)
        self._rounds = {(0, 0): (np.empty(0, int), run_pipeline(self._problem))}
        self._baseline = get_baseline(self._rounds[0, 0][1].candidates).network
        self._features = [self._task.predictor.predict(self._baseline, x)[1] for x, _ in data]

    def score_run(self, draw: int, label_count: int) -> Record:
        """Return balanced and plain accuracies on the test half, and what the library reported."""
        result, (images, labels) = self._run_round(draw, label_count)[1], self._data.test

        def score(classes: np.ndarray) -> list[float]:
            metrics: list[Callable[..., float]] = [balanced_accuracy_score, accuracy_score]
            return [round(100 * metric(labels, classes), 1) for metric in metrics]

        predict = self._task.predictor.predict
        candidates = {k: predict(x, images)[0].argmax(axis=1) for k, x in result.models.items()}
        manual = self._predict_by_hand(draw, label_count)
        return {
            "recommended": result.recommended,
            "verdict": result.verdict,
            "estimates": {
                name: [round(100 * x, 1) for x in result.estimates[name]]
                for name in (next(iter(candidates)), result.recommended)
                if name in result.estimates
            },
            "candidates": {name: score(x) for name, x in candidates.items()},
            "by_hand": {name: score(x) for name, x in manual.items()},
            "majority": score(np.full(len(labels), np.bincount(labels).argmax())),
        }

    def _run_round(self, draw: int, label_count: int) -> tuple[np.ndarray, Comparison]:
        """Label the images that the round before asks for, as a user would, and compare again."""
        if (key := (draw * bool(label_count), label_count)) not in self._rounds:
            counts = 0, *LABEL_COUNTS
            known, previous = self._run_round(draw, counts[counts.index(label_count) - 1])
            self._task.set_support(None)
            asked = previous.select_review_indices(label_count - len(known), draw, known.tolist())
            rows = np.concatenate([known, asked])
            images, labels = self._data.pool
            self._task.set_support(LabeledImages(images[rows], labels[rows], np.ones(label_count)))
            unlabeled = self._rounds[0, 0][1].candidates.values()
            result = run_pipeline(self._problem, [lambda *_: unlabeled, generate_fine_tuned])
            self._rounds[key] = rows, result
        return self._rounds[key]

    def _predict_by_hand(self, draw: int, label_count: int) -> dict[str, np.ndarray]:
        source, pool, test = self._data
        rows = np.random.default_rng(draw).permutation(len(pool[1]))[:label_count]
        labeled = [(self._features[1][rows], pool[1][rows])] * bool(label_count)
        probes = {"linear probe": [(self._features[0], source[1]), *labeled]}
        if label_count and not self._tuner:
            probes["probe on labels"] = labeled
        classes = {k: by_hand.fit_probe(x).predict(self._features[2]) for k, x in probes.items()}
        if label_count and self._tuner:
            images = pool[0][rows], pool[1][rows]
            runs = {"fine-tuning on labels": [images], "fine-tuning on both": [source, images]}
            for (name, domains), rate in zip(
                runs.items(), _LEARNING_RATES[self._name], strict=True
            ):
                self._tuner.fit(domains, _BASE_STEPS + label_count, rate)
                classes[name] = self._tuner.model.predict_on_batch(test[0]).argmax(axis=1)
        return classes
