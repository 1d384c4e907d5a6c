"""Rows as short texts, for the report and the summary."""

import numpy as np
import pyarrow as pa
import regex
from datasets import Dataset

from hf_selection.data.fields import type_of
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import as_text, is_text
from hf_selection.text.tokenizer import Tokenizer

MarkedText = list[tuple[str, bool]]  # parts, each with whether the source lacks it
_WORDS = regex.compile(r"(\p{Han}|[^\W\p{Han}_]+)")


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


def with_unsupported_marked(target: str, source_tokens: np.ndarray, tokenizer: Tokenizer) -> MarkedText:
    """The target as it came. A word that is only markup, such as the name of a tag, is not marked."""
    parts = _WORDS.split(target)
    tokens = tokenizer(pa.array(parts))
    counted = tokenizer(pa.array([target])).values
    unsupported = np.isin(tokens.values, counted) & ~np.isin(tokens.values, source_tokens)
    return list(zip(parts, (tokens.sums(unsupported) > 0).tolist()))
