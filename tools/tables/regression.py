"""The angle by which a digit was rotated, with `compare`'s defaults, scored by its mean error."""

import functools

import numpy as np

import keras_fact as kf
from keras_fact.backend import to_numpy
from keras_fact.experiments.networks import regression_network
from keras_fact.ops import spatial
from tools import datasets
from tools.records import Record
from tools.tables.runs import RunConfig, Runs

IMAGE_SIZE, MAX_ANGLE, MAX_IMAGE_COUNT = 28, 45, 20_000
# Under each task's name: the target, and the lowest of its angles.
TARGETS = {
    "mnist to usps": ("usps", -MAX_ANGLE),
    "mnist to svhn": ("svhn", -MAX_ANGLE),
    "mnist to mnist, 0° to 45°": ("mnist", 0),
}


def rotate_digits(images: np.ndarray, min_angle: float, seed: int) -> datasets.LabeledImages:
    """Return `images` at uniform random angles, and those in degrees. Edge pixels fill corners."""
    angles = (
        np.random.default_rng(seed).uniform(min_angle, MAX_ANGLE, len(images)).astype("float32")
    )
    cos, sin = np.cos(np.radians(angles)), np.sin(np.radians(angles))
    matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    rotated = spatial.affine_warp(images.astype("float32"), matrices, np.zeros_like(matrices[:, 0]))
    return to_numpy(rotated).round().astype("uint8"), angles


def generate_runs(config: RunConfig) -> Runs:
    """Adapt on the target's training images, and score on its test images."""
    steps = config.steps or 1000

    def read_split(name: str, split: str, min_angle: float, seed: int) -> datasets.LabeledImages:
        images = datasets.read_npz(config.data_dir, name, split, IMAGE_SIZE)[0][:MAX_IMAGE_COUNT]
        return rotate_digits(images, min_angle, seed)

    @functools.cache
    def compare_methods(task: str) -> list[Record]:
        name, min_angle = TARGETS[task]
        source, target = (
            read_split("mnist", "train", -MAX_ANGLE, 0),
            read_split(name, "train", min_angle, 1),
        )
        model, test = (
            regression_network((IMAGE_SIZE, IMAGE_SIZE, 1)),
            read_split(name, "test", min_angle, 2),
        )
        result = kf.compare(model, source, target[0], test=test, steps=steps, seed=config.seed)
        return result.rows

    def run_method(task: str, method: str) -> Record:
        rows = compare_methods(task)
        row = rows[0] if method == "compare" else next(x for x in rows if x["method"] == method)
        return {"mae": round(row["mae"], 2), "rmse": round(row["rmse"], 2), "kept": row["method"]}

    for task in TARGETS:
        for method in "source only", "mean teacher", "compare":
            settings = {"task": task, "method": method, "steps": steps}
            yield settings, functools.partial(run_method, task, method)
