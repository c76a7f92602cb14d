"""Images as text that an HTML file can embed."""

import base64
import io

from PIL import Image

# Lossy compression would blur the few pixels of a smaller image, and save few bytes.
_MAX_LOSSLESS_SIZE = 48


def encode_image(image: Image.Image, max_size: int | None = None) -> str:
    """Return an 8-bit `image` as a `data:` URI, with no side longer than `max_size` pixels."""
    image, file = image.convert("RGBA"), io.BytesIO()
    image.thumbnail((max_size, max_size) if max_size else image.size)
    image.save(file, "WEBP", quality=85, lossless=max(image.size) <= _MAX_LOSSLESS_SIZE)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
