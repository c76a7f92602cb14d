"""The form in which a user labels images, in a browser and with no server."""

import csv
import hashlib
import io
import json
from collections.abc import Mapping, Sequence

from PIL import Image

from keras_fact.data.list_tables import escape_formula
from keras_fact.reporting.encoding import encode_image, render_template

_IMAGE_SIZE, _EXAMPLE_SIZE, _MAX_EXAMPLE_COUNT = 512, 96, 3


def render_review_form(
    images: Mapping[str, Image.Image],
    class_names: Sequence[str],
    examples: Mapping[str, Sequence[Image.Image]],
) -> str:
    """Return an HTML fragment that saves the user's labels as `review.csv`. A page can have one.

    Args:
        images: The images to label, in order, under their absolute paths. If there are none, the
            fragment is empty.
        class_names: The labels to choose from. If there are none, the user types a number.
        examples: Source images under their class names. The first three of each class are shown.
    """
    if not images:
        return ""
    batch = {
        "images": [
            {"path": path, "cell": _format_cell(path), "uri": encode_image(image, _IMAGE_SIZE)}
            for path, image in images.items()
        ],
        "classes": [
            {
                "name": name,
                "cell": _format_cell(name),
                "examples": [
                    encode_image(image, _EXAMPLE_SIZE)
                    for image in examples.get(name, ())[:_MAX_EXAMPLE_COUNT]
                ],
            }
            for name in class_names
        ],
    }
    digest = hashlib.sha256(json.dumps(batch).encode()).hexdigest()
    return render_template("review_form.html", batch=batch, digest=digest)


def _format_cell(text: str) -> str:
    """Return `text` as one CSV cell, escaped and quoted as by `write_csv`."""
    file = io.StringIO()
    csv.writer(file).writerow([escape_formula(text)])
    return file.getvalue().removesuffix("\r\n").encode(errors="backslashreplace").decode()
