"""Regression: a mean teacher on the target, with statistics per domain."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from sklearn.neighbors import NearestNeighbors

from keras_fact.adaptation.recipe import Recipe
from keras_fact.adaptation.tasks.stability import StabilityTask
from keras_fact.adaptation.tasks.task import Scores, TaskData
from keras_fact.data import inputs
from keras_fact.data.sampling import iterate_images, sample_images
from keras_fact.data.support_set import MAX_IMAGE_COUNT
from keras_fact.layers import RandomWarpStyle
from keras_fact.models import (
    ImageInput,
    OutputSpec,
    check_model_range,
    get_metadata,
    inspect_outputs,
    inspection,
    predict_outputs,
    set_metadata,
)
from keras_fact.objectives import Objective
from keras_fact.objectives.equivariance import EquivariantTeacher
from keras_fact.scoring import metrics
from keras_fact.scoring.perturbation import perturb_images

_METHOD_NAME, _SAMPLE_SIZE = "mean teacher", 1024
# With a common seed, the keys of a sample would equal labels that were drawn with that seed.
_SEED = 0x6B666163
_MAX_DISTANCE_RATIO, _MAX_COMPARED_SIZE = 1.1, 4096
_FLOAT_DTYPES = "float16", "float32", "float64"
# Above this correlation, two models order the target alike. If their means then differ by the
# second value, in deviations, or their deviations by the third factor, the values have shifted.
_MIN_CORRELATION, _MAX_MEAN_SHIFT, _MAX_DEVIATION_RATIO = 0.7, 0.5, 1.5


def infer_spec(model: keras.Model, source: Any, from_logits: bool | None) -> OutputSpec:
    """Return `model`'s spec. If nothing about it says, labels that are not classes decide."""
    spec = OutputSpec.from_model(model, from_logits)
    has_loss = bool(model.loss or inspection.unwrap_trainer(model).loss)
    is_undeclared = spec.from_logits is not False and from_logits is None and not has_loss
    may_be_regression = source is not None and is_undeclared and spec.has_image_classes
    if may_be_regression and has_continuous_labels(source):
        return OutputSpec("regression", None, spec.shape)
    return spec


def has_continuous_labels(source: Any) -> bool:
    """Return whether the first labels of `source` can be neither classes nor probabilities."""
    name, domain = next(iter(inputs.list_domains(source, "source", labeled=True).items()))
    # A partial read would change the order of a shuffled dataset.
    specs = getattr(domain, "element_spec", None)
    if isinstance(specs, tuple) and not any(
        getattr(x, "dtype", None) in _FLOAT_DTYPES for x in specs[1:2]
    ):
        return False
    labels = next(inputs.iterate_chunks(domain, name, labeled=True))[1]
    if labels.ndim > 2 or labels.dtype.kind != "f":
        return False
    return bool(np.any(labels % 1) and (labels.min() < 0 or labels.max() > 1))


def has_style_shift(images: np.ndarray, source: np.ndarray) -> bool:
    """Return whether `images` are farther from the nearest source image than those of `source` are.

    A target that only has other values is not, so this separates a change of style from that.
    """
    if images.shape[1:] != source.shape[1:] or len(source) < 2:
        return False
    stride = images[0].size // _MAX_COMPARED_SIZE + 1
    rows, references = (
        x.reshape(len(x), -1)[:, ::stride].astype("float64") for x in (images, source)
    )
    index = NearestNeighbors(n_neighbors=1).fit(references)
    nearest, own_nearest = (np.median(index.kneighbors(x)[0]) for x in (rows, None))
    return bool(nearest > _MAX_DISTANCE_RATIO * own_nearest + 1e-6)


def _has_value_shift(new: np.ndarray, old: np.ndarray) -> bool:
    """Return whether two predictions order the images alike, and differ in mean or deviation."""
    new_deviation, old_deviation = (x.std(axis=0) + 1e-12 for x in (new, old))
    covariance = np.mean((new - new.mean(axis=0)) * (old - old.mean(axis=0)), axis=0)
    is_shifted = (np.abs(np.mean(new - old, axis=0)) > _MAX_MEAN_SHIFT * new_deviation) | (
        new_deviation > _MAX_DEVIATION_RATIO * old_deviation
    )
    return bool(
        np.any(is_shifted & (covariance > _MIN_CORRELATION * new_deviation * old_deviation))
    )


class Regression(StabilityTask):
    """A task with values for each image."""

    learning_rate = 2e-3

    def __init__(
        self, model: keras.Model, spec: OutputSpec, data: TaskData, recipe: Recipe, is_frozen: bool
    ) -> None:
        super().__init__(model, spec, data, recipe, is_frozen)
        model, (source, target, support_set, *_) = self.model, data
        if source is not None:
            self.source_sample = self._read_rows(source, "source", _SAMPLE_SIZE)
        if support_set is not None:
            if not inputs.has_labels(support_set):
                raise ValueError("`support_set` needs labels. Pass `(images, values)`, or omit it.")
            columns = self._read_rows(support_set, "support set", MAX_IMAGE_COUNT)
            rows = np.unique(metrics.hash_images(columns[0]), return_index=True)[1]
            self.support = tuple(column[np.sort(rows)] for column in columns)
        if target is not None:
            self.target_sample = sample_images(target, "target", _SAMPLE_SIZE, _SEED)
            check_model_range(model, self.target_sample, "Rescale the images to the model's range.")
            domains = inputs.list_domains(target, "target").items()
            for name, data in domains:
                inputs.check_finite(data, name)
            no_warp: dict[str, Any] = {"distortion": 0, "translation": 0, "zoom": 0, "filtering": 0}
            self._restyled = perturb_images(model, self.target_sample, RandomWarpStyle, **no_warp)
            if source is not None and has_style_shift(self.target_sample, self.source_sample[0]):
                self.preferred_method = _METHOD_NAME

    def create_methods(self) -> dict[str, list[Objective]]:
        return {_METHOD_NAME: [EquivariantTeacher()]}

    def prepare_training(self, model: keras.Model, is_trained: bool) -> keras.Model:
        """Scale a new linear output to the labels, which Adam's steps would be slow to reach."""
        model = self.model
        if is_trained or inspect_outputs(model, None).activation != "linear":
            return model
        values = self.source_sample[1]
        scaling = keras.layers.Rescaling(
            values.std(axis=0).tolist(), values.mean(axis=0).tolist(), dtype="float32"
        )
        images = ImageInput(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype)
        result = keras.Sequential([images, model, scaling], name=f"scaled_{model.name}")
        set_metadata(result, get_metadata(model))
        return result

    def iterate_target(self) -> Iterator[np.ndarray]:
        for images in iterate_images(self.target, "target"):
            yield from (images[index : index + 1][0] for index in range(len(images)))

    def list_support_examples(self) -> list[tuple[np.ndarray, ...]]:
        return list(zip(*self.support or (), strict=True))

    def predict_support_set(self, model: keras.Model) -> np.ndarray:
        return self._score_rows(model, *self.support)

    def plan_refinement(self, rows: np.ndarray) -> dict[str, Any]:
        images, values = (column[rows] for column in self.support)
        if self.source is None:
            return {"source": (images, values), "target": None, "method": []}
        name, domain = next(iter(inputs.list_domains(self.source, "source", True).items()))
        label_shape = next(inputs.iterate_chunks(domain, name, True))[1].shape[1:]
        return {
            "source": self.source,
            "target": self.target,
            "method": self.create_methods()[_METHOD_NAME],
            "support_set": (images, values.reshape(-1, *label_shape)),
        }

    def score_model(self, model: keras.Model, data: Any, exclude_support: bool = False) -> Scores:
        errors = [np.empty((0, self.spec.output_count))]
        excluded = metrics.hash_images(self.support[0] if self.support and exclude_support else ())
        for name, domain in inputs.list_domains(data, "test set", labeled=True).items():
            for images, labels, *_ in inputs.iterate_chunks(domain, name, labeled=True):
                differences = self._predict(model, images) - self._check_values(labels, name)
                errors.append(differences[~metrics.find_copies(images, excluded)])
        if not len(x := np.concatenate(errors)):
            return dict.fromkeys(["mae", "rmse"])
        return {"mae": float(np.mean(np.abs(x))), "rmse": float(np.sqrt(np.mean(x**2)))}

    def measure_quality(self, model: keras.Model, sample: Any) -> float:
        return float(self._score_rows(model, *sample).mean())

    def measure_stability(self, model: keras.Model) -> float:
        clean, restyled = (self._predict(model, x) for x in (self.target_sample, self._restyled))
        deviation = np.mean(np.abs(clean - np.median(clean, axis=0)))
        return max(float(1 - np.mean(np.abs(clean - restyled)) / (deviation + 1e-12)), 0.0)

    def is_prediction_distribution_valid(
        self, model: keras.Model, baseline: keras.Model, early: keras.Model
    ) -> bool:
        """Statistics per domain give any target the source's mean and deviation."""
        new, *others = (self._predict(x, self.target_sample) for x in (model, baseline, early))
        is_shifted = any(_has_value_shift(new, old) for old in others)
        return bool(self.preferred_method) or not is_shifted

    def _score_rows(self, model: keras.Model, images: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return 1 minus each error, in units of the mean error of the best constant."""
        deviation = np.mean(np.abs(values - np.median(values, axis=0))) + 1e-12
        return 1 - np.mean(np.abs(self._predict(model, images) - values), axis=1) / deviation

    def _predict(self, model: keras.Model, images: Any) -> np.ndarray:
        return predict_outputs(model, images).reshape(len(images), -1)

    def _check_values(self, labels: np.ndarray, name: str) -> np.ndarray:
        values = labels.reshape(len(labels), -1).astype("float32")
        if values.shape[1] != self.spec.output_count or not np.isfinite(values).all():
            raise ValueError(
                f"Each label of {name} must be {self.spec.output_count} finite value(s), as the "
                f"model predicts. Received: labels of shape {labels.shape[1:]}"
            )
        return values

    def _read_rows(self, data: Any, role: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a uniform sample of images, and their `(images, outputs)` values."""
        rng, keys = np.random.default_rng(_SEED), np.empty(0)
        columns: list[np.ndarray] = []
        for name, domain in inputs.list_domains(data, role, labeled=True).items():
            inputs.check_finite(domain, name)
            for images, labels, *_ in inputs.iterate_chunks(domain, name, labeled=True):
                new_keys = rng.random(len(images))
                rows = np.argsort(new_keys)[:count]
                parts = [images[rows], self._check_values(labels, name)[rows]]
                keys = np.concatenate([keys, new_keys[rows]])
                kept = np.argsort(keys)[:count]
                columns = [
                    np.concatenate([*columns[i : i + 1], x])[kept] for i, x in enumerate(parts)
                ]
                keys = keys[kept]
        return columns[0], columns[1]
