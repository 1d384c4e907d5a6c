"""Small pictures of rows that hold images."""

import base64
import io
from pathlib import Path

import datasets
import numpy as np
from datasets import Dataset
from PIL import Image, ImageOps

from hf_selection.data.rows import Rows


def thumbnails(dataset: Dataset, rows: np.ndarray, pixels: int = 96) -> list[str | None]:
    """For each row, its first image as a data URL. None where it has none that is at hand; nothing is downloaded."""
    names = [name for name, feature in dataset.features.items() if isinstance(feature, datasets.Image)]
    if not names:
        return [None] * len(rows)
    return [_thumbnail(one or {}, pixels) for one in Rows.of(dataset, names[:1]).take(rows).column(0).to_pylist()]


def _thumbnail(stored: dict[str, bytes | str | None], pixels: int) -> str | None:
    content = stored.get("bytes")
    small = io.BytesIO()
    try:
        with Image.open(io.BytesIO(content) if isinstance(content, bytes) else Path(str(stored.get("path")))) as image:
            image.thumbnail((pixels, pixels))
            ImageOps.exif_transpose(image).convert("RGB").save(small, "JPEG")
    except OSError, ValueError, Image.DecompressionBombError:
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(small.getvalue()).decode()}"
