"""A comparison that knows its files: it names images by their paths, and saves itself."""

import os
from pathlib import Path
from typing import Any

from keras_fact.adaptation import comparison
from keras_fact.data.sampling import iterate_images
from keras_fact.reporting import labels, predictions, report
from keras_fact.reporting.encoding import render_template
from keras_fact.reporting.result_directory import ResultDirectory
from keras_fact.reporting.result_files import publish_result


class Comparison(comparison.Comparison):
    """The result of `compare`. It prints as a table with the verdict, also in a notebook."""

    def select_review_paths(self, count: int | None = None, seed: int = 0) -> list[str]:
        """Return the files of `select_review_indices`. The target must come from a reader."""
        if not (paths := labels.list_paths(self.task.target)):
            raise ValueError(
                "The target has no file paths. Read it with a reader of `keras_fact.data`, or use "
                "`select_review_indices`."
            )
        return [paths[index] for index in self.select_review_indices(count, seed)]

    def predict(self, images: Any = None) -> list[dict[str, Any]]:
        """Return the recommended model's row for each of `images`, by default of the target.

        A row has the `"path"`, or the `"index"` of an image without a file, and the columns of
        `keras-fact predict`.
        """
        images, task = self.task.target if images is None else images, self.task
        if task.spec.is_per_pixel:
            raise ValueError("A mask does not fit in a row. Use `evaluation.predict_masks`.")
        model, paths = self.models[self.recommended], labels.list_paths(images)
        names, columns = report.list_class_names(task), predictions.list_columns(task.spec)
        rows = (
            row
            for chunk in iterate_images(images, "images")
            for row in predictions.predict_rows(model, task.spec, names, chunk)
        )
        return [
            ({"path": paths[index]} if paths else {"index": index})
            | dict(zip(columns, row, strict=True))
            for index, row in enumerate(rows)
        ]

    def save(
        self,
        output_directory: str | os.PathLike[str],
        *,
        review_count: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the models, the report and the next images to label, as the command line does.

        Labels in `output_directory` are kept, even with `overwrite`.
        """
        directory = ResultDirectory(Path(output_directory).expanduser(), overwrite)
        with directory.acquire_lock():
            directory.check_no_result()
            publish_result(self, directory, {}, review_count)

    def _repr_html_(self) -> str:
        return render_template("table.html", comparison=self)
