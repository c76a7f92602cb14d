"""How often `detect_shift` alarms on 50 PACS images of one domain against 50 of it or another."""

import functools
import itertools

import numpy as np

import keras_fact as kf
from keras_fact.adaptation.predictor import Predictor
from keras_fact.evaluation import shift
from keras_fact.models import OutputSpec
from tools import datasets
from tools.records import Record
from tools.tables import resnet
from tools.tables.runs import RunConfig, Runs

_IMAGE_SIZE, _POOL_SIZE, _SAMPLE_SIZE, _DRAW_COUNT = 112, 500, 50, 50


def generate_runs(config: RunConfig) -> Runs:
    rng = np.random.default_rng(config.seed)

    @functools.cache
    def describe_domains() -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Features are computed once, where `detect_shift` would compute them for each draw."""
        model = kf.convert(resnet.load_resnet(_IMAGE_SIZE), layers=[])
        predictor, pools = Predictor(OutputSpec.from_model(model)), {}
        for domain in datasets.PACS_DOMAINS:
            images = datasets.read_pacs(config.data_dir, domain, "test", _IMAGE_SIZE)[0]
            images = rng.permutation(images)[:_POOL_SIZE]
            pools[domain] = images, predictor.predict(model, images)[1]
        return pools

    def count_alarms(*domains: str) -> Record:
        p_values = []
        for _ in range(_DRAW_COUNT):
            halves = rng.permutation(_POOL_SIZE)[: 2 * _SAMPLE_SIZE].reshape(2, -1)
            parts = []
            for name, rows in zip(domains, halves, strict=True):
                pool = describe_domains()[name]
                distinct_rows = rows[shift.select_distinct_images(pool[0][rows], rng)]
                parts.append([x[distinct_rows] for x in pool])
            images, features = map(np.concatenate, zip(*parts, strict=True))
            is_target = np.arange(len(images)) >= len(parts[0][0])
            descriptors = features, shift.describe_pixels(images)
            p_values.append(shift.compare_samples(descriptors, is_target, rng).p_value)
        return {"draws": _DRAW_COUNT, "alarms": sum(p < shift.SIGNIFICANCE_LEVEL for p in p_values)}

    for source, target in itertools.combinations_with_replacement(datasets.PACS_DOMAINS, 2):
        yield {"task": f"{source} to {target}"}, functools.partial(count_alarms, source, target)
