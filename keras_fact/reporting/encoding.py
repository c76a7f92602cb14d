"""Templates, and images as text that they can embed."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_fact.adaptation.tables import format_cells

# Lossy compression would blur the few pixels of a smaller image, and save few bytes.
_MAX_LOSSLESS_SIZE = 48


def encode_image(image: Image.Image, max_size: int | None = None) -> str:
    """Return an 8-bit `image` as a `data:` URI, with no side longer than `max_size` pixels."""
    image, file = image.convert("RGBA"), io.BytesIO()
    image.thumbnail((max_size, max_size) if max_size else image.size)
    image.save(file, "WEBP", quality=85, lossless=max(image.size) <= _MAX_LOSSLESS_SIZE)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def to_display_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return uint8 pixels as they are, and any others stretched to 0–255."""
    if pixels.dtype == "uint8":
        return pixels
    return np.asarray(255 * (pixels - pixels.min()) / (np.ptp(pixels) + 1e-12), "uint8")


def render_template(name: str, **variables: Any) -> str:
    """Return the template `name` of this package, in which all text is escaped."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["format_cells"] = format_cells
    return environment.get_template(name).render(variables)
