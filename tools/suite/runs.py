"""The runs of one scenario, through the library's own entry points."""

import functools
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_fact as kf
from keras_fact.adaptation.adapt import compare_without_source
from keras_fact.data.sampler import BatchSampler
from keras_fact.data.sampling import sample_indexed_images
from keras_fact.models import OutputSpec, predict_outputs
from keras_fact.scoring.metrics import predict_probabilities
from tools.suite import source_models
from tools.suite.saved_runs import SavedRun
from tools.suite.scenarios import NO_SHIFT, PRETRAINED, Scenario, ScenarioData, load_scenario

STEPS = 256
_BATCH_SIZE, _FIT_LEARNING_RATE = 32, 5e-4


def execute_run(name: str, scenario: Scenario, data_dir: Path, cache_dir: Path) -> SavedRun:
    """Run "adapt" or "compare", with "-prior" for the true class prior, or "fit"."""
    data = load_scenario(scenario, data_dir, cache_dir)
    if data.source:
        model = source_models.load_source_model(scenario.source, data.source, cache_dir, 0)
    else:
        model = source_models.load_resnet(scenario.target.split()[0], data_dir, cache_dir, 0)
    keras.utils.set_random_seed(scenario.seed)
    start = time.process_time()
    if name == "fit":
        models, candidates = {"MEC": _fit_mec(model, data, scenario.seed)}, []
    else:
        settings: dict[str, Any] = {"seed": scenario.seed}
        settings["class_prior"] = data.class_prior if name.endswith("prior") else None
        result: Any = (
            compare_without_source(model, data.target, **settings)
            if name.startswith("adapt")
            else kf.compare(model, data.source, data.target, steps=STEPS, **settings)
        )
        models, candidates = result.models, [x.predictions for x in result.candidates.values()]
    seconds = time.process_time() - start

    images, labels = data.test
    sampled = sample_indexed_images(data.target, "target", len(data.target))[1]
    order = np.concatenate([sampled, np.arange(len(sampled), len(labels))])
    if candidates and len(sampled) == len(labels):
        classes = [x.classes for x in candidates]
    else:
        classes = [predict_outputs(x, images[order]).argmax(axis=1) for x in models.values()]
    return SavedRun(labels[order], dict(zip(models, classes, strict=True)), candidates, seconds)


@functools.cache
def predict_validation(
    source: str, data_dir: Path, cache_dir: Path
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a small network's probabilities and labels, on source images that it never saw."""
    if source == PRETRAINED:
        return None
    data = load_scenario(Scenario(source, source, NO_SHIFT, seed=1), data_dir, cache_dir)
    assert data.source
    model = source_models.load_source_model(source, data.source, cache_dir, 0)
    return predict_probabilities(model, data.test[0], OutputSpec.from_model(model)), data.test[1]


def _fit_mec(model: keras.Model, data: ScenarioData, seed: int) -> keras.Model:
    trainer = kf.Trainer(kf.convert(model, data.source), [kf.objectives.MEC()])
    schedule = keras.optimizers.schedules.CosineDecay(_FIT_LEARNING_RATE, STEPS)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.Adam(schedule), loss)
    batches = BatchSampler(data.source, data.target, _BATCH_SIZE, seed).iterate_forever()
    trainer.fit(batches, steps_per_epoch=STEPS, verbose=0)
    return trainer.classifier
