"""Telling whether a dataset holds the rows that were trained on, in their order, and a stream's rows apart.

The Trainer drops columns and the user may hold the untokenized dataset, so fingerprints cannot tell. A signature keeps
hashes and lengths, never text.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash
from datasets import Dataset

from hf_selection.core.rows import Rows
from hf_selection.selection.quotas import classes_of

_SAMPLE = 512
_FEWEST_FOR_LENGTHS = 100


def signature(dataset: Any) -> dict[str, Any]:
    """Only the length of a dataset that is not Arrow's: reading its rows could draw random numbers."""
    result: dict[str, Any] = {"rows": len(dataset), "samples": {}, "labels": None, "tokens": None}
    if not isinstance(dataset, Dataset):
        return result
    sample = _sample(dataset)
    result["samples"] = {name: _hash(repr(values)) for name, values in sample.items() if "label" not in name}
    result["labels"] = _label_pattern(dataset)
    if all(isinstance(ids, list) for ids in sample.get("input_ids", [None])):
        masks = sample.get("attention_mask") or [[1] * len(ids) for ids in sample["input_ids"]]
        result["tokens"] = [sum(mask) if np.ndim(mask[:1]) == 1 else 0 for mask in masks]
    return result


def difference(trained: dict[str, Any], dataset: Any) -> str | None:
    """How the dataset differs from the one with this signature, where that can be told."""
    if len(dataset) != trained["rows"]:
        return f"has {len(dataset)} rows, not {trained['rows']}"
    given = signature(dataset)
    shared = [name for name in trained["samples"] if name in given["samples"]]
    for name in shared:
        if trained["samples"][name] != given["samples"][name]:
            return f"has other values in {name!r}, or has them in another order"
    ours, theirs = trained["labels"], given["labels"]
    if ours and theirs and ours["sizes"] == theirs["sizes"] and ours["order"] != theirs["order"]:
        return "has its labels in another order"
    if isinstance(dataset, Dataset) and not shared and trained["tokens"] and _unrelated(trained["tokens"], dataset):
        return "has its long texts where the short ones were, so its rows are in another order"
    return None


def example_key(example: Mapping[str, Any]) -> int:
    """What identifies a stream's row: a hash of its content, the same in any format."""
    digest = xxhash.xxh3_64()
    for name in sorted(example):
        digest.update(name.encode())
        digest.update(_content(example[name]))
    return digest.intdigest() >> 1


def _content(value: Any) -> bytes:
    if hasattr(value, "__array_interface__") or isinstance(value, torch.Tensor):
        value = np.asarray(value)
    elif isinstance(value, Mapping):
        return b"".join(str(key).encode() + _content(value[key]) for key in sorted(value))
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float)):
        return b"\0".join(map(_content, value))
    numbers = np.asarray(value) if isinstance(value, int | float | list | tuple | np.ndarray) else None
    if numbers is None or numbers.dtype.kind not in "biuf":
        return _content(value.tolist()) if isinstance(value, np.ndarray) else repr(value).encode()
    rows = numbers.astype(np.float32 if numbers.dtype.kind == "f" else np.int64)
    return rows.tobytes() if rows.ndim < 2 else b"\0".join(map(_content, rows))


def _sample(dataset: Dataset) -> dict[str, list[Any]]:
    rows = Rows.of(dataset, dataset.column_names)
    light = [name for name in dataset.column_names if rows.table[name].nbytes < (1 << 17) * max(1, len(rows.table))]
    return Rows.of(dataset, light).spread(_SAMPLE).to_pydict() if light else {}


def _label_pattern(dataset: Dataset) -> dict[str, str] | None:
    """Which rows share a label, which stays the same when names are turned into numbers."""
    for name in ("label", "labels"):
        kind = dataset.data.schema.field(name).type if name in dataset.column_names else pa.null()
        if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_()):
            classes = classes_of(dataset, name)
            return {"sizes": _hash(np.sort(np.bincount(classes))), "order": _hash(classes)}
    return None


def _unrelated(tokens: list[int], dataset: Dataset) -> bool:
    """Whether the dataset has text enough to have made these token counts, and yet no column's lengths follow them."""
    if len(tokens) < _FEWEST_FOR_LENGTHS or np.bincount(tokens).max() > len(tokens) / 2:
        return False
    sizes = [np.array([len(str(value)) for value in values]) for values in _sample(dataset).values()]
    total = np.sum(sizes, axis=0)
    if total.mean() < np.mean(tokens):
        return False
    ranks = [np.searchsorted(np.sort(values), values) for values in np.vstack([tokens, sizes, total]) if np.ptp(values)]
    return len(ranks) > 1 and np.asarray(np.corrcoef(ranks))[0, 1:].max() < 3 / np.sqrt(len(tokens))


def _hash(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(value.encode() if isinstance(value, str) else value)
