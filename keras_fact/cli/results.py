"""What a training command found, before it is printed or written."""

import dataclasses
import os
from typing import Any, NamedTuple, Self

import keras

from keras_fact.adaptation import tables
from keras_fact.adaptation.comparison import Comparison
from keras_fact.cli.inputs import Inputs
from keras_fact.cli.options import CLASSIFICATION
from keras_fact.data.image_dataset import get_image_dataset


class ReviewImage(NamedTuple):
    """An image to label, its index in the target, and how many sampled images it stands for."""

    path: str
    target_index: int
    weight: int


@dataclasses.dataclass(frozen=True)
class Result:
    """A `comparison` of the command's `inputs`.

    Attributes:
        model: The recommended model.
        source_model: The baseline, if there is a target.
        source_accuracies: The accuracy of the "target" and the "source" export on a sample of the
            source, if a classifier has both domains.
        review_images: The images to label, if a classifier has a target.
    """

    inputs: Inputs
    comparison: Comparison
    model: keras.Model
    source_model: keras.Model | None
    source_accuracies: dict[str, Any]
    review_images: list[ReviewImage]

    @classmethod
    def from_comparison(cls, inputs: Inputs, comparison: Comparison) -> Self:
        task, models = comparison.task, comparison.models
        model = models[comparison.recommended]
        baseline = None if inputs.target is None else next(iter(models.values()))
        if baseline is None or inputs.task != CLASSIFICATION:
            return cls(inputs, comparison, model, baseline, {}, [])
        exports = {"target": model, "source": baseline} if inputs.sources else {}
        accuracies = {
            name: task.score_model(x, task.source_sample[:2])["accuracy"]
            for name, x in exports.items()
        }
        paths = get_image_dataset(inputs.target).image_paths
        indices = comparison.select_review_indices()
        review_images = [
            # An absolute path does not depend on `--root`, and cannot look like a formula.
            ReviewImage(os.path.abspath(paths[i]), int(i), round(weight))
            for i, weight in zip(indices, comparison.get_review_weights(indices), strict=True)
        ]
        return cls(inputs, comparison, model, baseline, accuracies, review_images)

    @property
    def histories(self) -> dict[str, Any]:
        return {name: history for name, history in self.comparison.histories.items() if history}

    def summarize(self) -> str:
        comparison, kept = self.comparison, self.comparison.recommended
        lines = [f"{tables.format_table(comparison.rows)}Keeping: {kept}. {comparison.reason}"]
        if estimate := comparison.estimates.get(kept):
            lines.append(f"Its accuracy on the target is estimated at {estimate}.")
        if self.source_model not in (None, self.model):
            lines.append("It is for the target only. For the source, serve source_model/.")
        if accuracies := self.source_accuracies:
            lines.append(
                f"On the source, it scores {accuracies['target']:.1%}, and source_model/ "
                f"{accuracies['source']:.1%}."
            )
        return "\n".join(lines)

    def to_metrics(self) -> dict[str, Any]:
        return {
            "kept": self.comparison.recommended,
            "is_decided": self.comparison.is_decided,
            "reason": self.comparison.reason,
            "estimates": {name: x._asdict() for name, x in self.comparison.estimates.items()},
            "source_accuracies": self.source_accuracies,
            "task": self.inputs.task,
            "class_names": self.inputs.class_names,
            "image_size": self.inputs.shape[:2],
            "methods": self.comparison.rows,
            "histories": self.histories,
        }
