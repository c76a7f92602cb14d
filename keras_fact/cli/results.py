"""What a training command found, before it is printed or written."""

import dataclasses
import os
from typing import Any, NamedTuple, Self

import keras

from keras_fact.adaptation import tables
from keras_fact.adaptation.comparison import Comparison
from keras_fact.adaptation.tasks.comparison import TaskComparison
from keras_fact.cli.inputs import Inputs
from keras_fact.data.sampler import BatchSampler
from keras_fact.scoring.metrics import score_model

_SOURCE_SAMPLE_SIZE = 1024


class ReviewImage(NamedTuple):
    """An image to label, its index in the target, and how many sampled images it stands for."""

    path: str
    target_index: int
    weight: int


@dataclasses.dataclass(frozen=True)
class Result:
    """The `model` to keep, which has the first of `rows`. With a target, also the `comparison`.

    Attributes:
        source_accuracies: The accuracy on a sample of the source of the "target" and the "source"
            export, if there is a source.
    """

    inputs: Inputs
    model: keras.Model
    rows: list[dict[str, Any]]
    histories: dict[str, Any]
    comparison: Comparison | TaskComparison | None = None
    source_model: keras.Model | None = None
    source_accuracies: dict[str, float] = dataclasses.field(default_factory=dict)
    review_images: list[ReviewImage] = dataclasses.field(default_factory=list)

    @classmethod
    def from_comparison(cls, inputs: Inputs, comparison: Comparison | TaskComparison) -> Self:
        model, baseline = (
            comparison.models[comparison.recommended],
            next(iter(comparison.models.values())),
        )
        histories = {name: history for name, history in comparison.histories.items() if history}
        if isinstance(comparison, TaskComparison):
            return cls(inputs, model, comparison.rows, histories, comparison, baseline)
        accuracies = {}
        if inputs.sources:
            count = min(sum(len(x.stored_columns[0]) for x in inputs.sources), _SOURCE_SAMPLE_SIZE)
            sample = next(BatchSampler(inputs.sources, None, count, seed=0).iterate_epoch())
            exports = {"target": model, "source": baseline}
            accuracies = {
                name: score_model(x, sample, predict=comparison.predict_outputs).accuracy
                for name, x in exports.items()
            }
        indices = comparison.select_review_indices()
        review_images = [
            # An absolute path does not depend on `--root`, and cannot look like a formula.
            ReviewImage(
                os.path.abspath(inputs.target.image_paths[index]), int(index), round(weight)
            )
            for index, weight in zip(indices, comparison.get_review_weights(indices), strict=True)
        ]
        return cls(
            inputs,
            model,
            comparison.rows,
            histories,
            comparison,
            baseline,
            accuracies,
            review_images,
        )

    @property
    def kept(self) -> str:
        return self.rows[0]["method"]

    @property
    def is_decided(self) -> bool:
        return bool(self.comparison and self.comparison.is_decided)

    def summarize(self) -> str:
        lines = [f"{tables.format_table(self.rows)}Keeping: {self.kept}."]
        if self.comparison:
            lines[0] += f" {self.comparison.reason}"
            if estimate := self.comparison.estimates.get(self.kept):
                lines.append(f"Its accuracy on the target is estimated at {estimate}.")
            if self.model is not self.source_model:
                lines.append("It is for the target only. For the source, serve source_model/.")
        if accuracies := self.source_accuracies:
            lines.append(
                f"On the source, it scores {accuracies['target']:.1%}, and source_model/ "
                f"{accuracies['source']:.1%}."
            )
        return "\n".join(lines)

    def to_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"kept": self.kept}
        if comparison := self.comparison:
            metrics |= {"is_decided": comparison.is_decided, "reason": comparison.reason}
            metrics["estimates"] = {name: x._asdict() for name, x in comparison.estimates.items()}
            metrics["source_accuracies"] = self.source_accuracies
        return metrics | {
            "task": self.inputs.task,
            "class_names": self.inputs.class_names,
            "image_size": self.inputs.shape[:2],
            "methods": self.rows,
            "histories": self.histories,
        }
