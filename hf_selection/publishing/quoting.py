"""Rows as short texts, for the report and the summary."""

import numpy as np
from datasets import Dataset

from hf_selection.data.fields import type_of
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import as_text, is_text


def has_text_column(dataset: Dataset, name: str) -> bool:
    kind = type_of(dataset.data.schema, name)
    return kind is not None and is_text(kind)


def quote(dataset: Dataset, names: list[str], rows: np.ndarray, limit: int) -> list[str]:
    """These columns of each row as one text of about `limit` characters."""
    names = [name for name in names if has_text_column(dataset, name)]
    if not names:
        return [f"row {row}" for row in rows]
    columns = [as_text(column).to_pylist() for column in Rows.of(dataset, names).take(rows).columns]
    return [" | ".join(clipped(text, limit // len(texts)) for text in texts) for texts in zip(*columns)]


def clipped(text: str, limit: int) -> str:
    """Cut by UTF-16 units, which is what a character costs in the page's JSON."""
    start = text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
    return text if start == text else start + "…"
