"""Segmentation between two pairs of datasets, with `compare`'s defaults, scored by Dice."""

import functools
from typing import Any

import keras

import keras_fact as kf
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.recipe import AugmentSource
from keras_fact.experiments.networks import unet
from keras_fact.layers import RandomAffineBlur
from tools.records import Record
from tools.tables.crop_flip_jitter import RandomCropFlipJitter
from tools.tables.runs import RunConfig, Runs

# The recipe was chosen on the first two.
PAIRS = (
    ("hrf", "chase_db1"),
    ("wbc_tecom", "wbc_cellavision"),
    ("chase_db1", "hrf"),
    ("wbc_cellavision", "wbc_tecom"),
)
# The blood cells have one field of view at two resolutions. The fundus photos keep their sizes.
CELL_SIZE = 64
JITTER, HUE_JITTER = 0.4, 0.05


class RandomWarpJitter(RandomAffineBlur):
    """The recipe's warp, with color jitter in place of its blur and restyling."""

    def __init__(self) -> None:
        super().__init__(sigma=0, zoom=0.2, dtype="float32")
        self.colors = RandomCropFlipJitter(JITTER, HUE_JITTER)

    def _augment_batch(self, images: Any, warp: float) -> Any:
        return self.colors.jitter_colors(super()._augment_batch(images, warp))


def generate_runs(config: RunConfig) -> Runs:
    """Adapt on the images that are scored. A support mask is left out of its row's score."""
    steps = config.steps or 1000
    settings: dict[str, Any] = {"steps": steps, "seed": config.seed}

    @functools.cache
    def read_domain(name: str) -> Any:
        size = CELL_SIZE if name.startswith("wbc") else None
        return kf.data.from_mask_folders(config.data_dir / "segmentation" / name, size)

    def create_network(source: str) -> keras.Model:
        keras.utils.set_random_seed(config.seed)
        return unet(classes=len(read_domain(source).class_names))

    @functools.cache
    def train_baseline(source: str) -> keras.Model:
        model, methods = create_network(source), {"baseline": AugmentSource(RandomWarpJitter())}
        problem = create_problem(model, read_domain(source), None, methods, **settings)
        return run_pipeline(problem).models["baseline"]

    def score_model(model: keras.Model, target: str) -> float:
        scores: Any = create_problem(model, None, None).task.score_model(model, read_domain(target))
        return round(100 * scores["dice"], 2)

    def run_method(source: str, target: str, method: str) -> Record:
        if method in ("color jitter", "target's masks"):
            name = source if method == "color jitter" else target
            return {"dice": score_model(train_baseline(name), target)}
        data = read_domain(target)
        if method == "adapt":
            result: Any = kf.compare(train_baseline(source), None, data)
        elif source == target:
            result = kf.compare(train_baseline(source), data, data, **settings)
        else:
            support_set = data[0] if method == "one mask" else None
            result = kf.compare(
                create_network(source),
                read_domain(source),
                data,
                support_set=support_set,
                **settings,
            )
        candidates = {row["method"]: round(100 * row["dice"], 2) for row in result.rows}
        return {
            "dice": candidates[result.recommended],
            "candidates": candidates,
            "scale": round(result.task.scale, 2),
        }

    shifted = ["color jitter", "compare", "adapt", "one mask", "target's masks"]
    tasks = [(*pair, shifted) for pair in PAIRS]
    tasks += [(name, name, shifted[:3]) for name, _ in PAIRS]
    for source, target, methods in tasks:
        for method in methods:
            fields = {"task": f"{source} to {target}", "method": method, "steps": steps}
            yield fields, functools.partial(run_method, source, target, method)
