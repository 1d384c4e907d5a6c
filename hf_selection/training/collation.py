"""Telling what a collator did to its rows: kept their order, changed it, or joined them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from hf_selection.training.errors import PACKING, TrackingError


def lengths_of(examples: Any) -> list[int] | None:
    return [len(example["input_ids"]) for example in examples] if _all_have(examples, "input_ids") else None


def is_flattened(batch: Mapping[str, Any], lengths: list[int]) -> bool:
    """Whether the rows lie end to end in one, as padding-free collators put them."""
    ids, positions = batch.get("input_ids"), batch.get("position_ids")
    if ids is None or len(ids) != 1 or ids.shape[-1] < sum(lengths):
        return False
    if positions is None:
        return ids.shape[-1] == sum(lengths)
    return bool((positions[..., np.cumsum(lengths) - lengths] == positions[..., :1]).all())


def marks_of(examples: Any) -> dict[str, list[int]]:
    """Traits of each example that outlive collation, taken before the collator can change them."""
    if _all_have(examples, "seq_lengths"):
        raise TrackingError(PACKING)
    marks = {}
    for name in ("label", "labels"):
        if _all_have(examples, name, lambda label: isinstance(label, int) or getattr(label, "ndim", 1) == 0):
            marks["labels"] = [row[name] if isinstance(row[name], int) else row[name].item() for row in examples]
    if _all_have(examples, "input_ids", lambda ids: len(ids) and np.ndim(ids[0]) == 0):
        marks["lengths"] = [len(row["input_ids"]) for row in examples]
        marks["sums"] = [int(np.asarray(row["input_ids"]).sum()) for row in examples]
    return marks


def check_order(marks: dict[str, list[int]], batch: Mapping[str, Any]) -> None:
    found = {"labels": batch.get("labels")}
    if isinstance(ids := batch.get("input_ids"), torch.Tensor) and "sums" in marks:
        mask: Any = batch.get("attention_mask")
        mask = mask if getattr(mask, "shape", None) == ids.shape else torch.ones_like(ids)
        found |= {"lengths": mask.sum(-1), "sums": (ids * mask).sum(-1)}
    for name, before in marks.items():
        after = values.tolist() if isinstance(values := found.get(name), torch.Tensor) and values.ndim == 1 else before
        if after != before and sorted(after) == sorted(before):
            raise TrackingError("The collator reorders each batch. Keep the order, or sort inside the model.")


def _all_have(examples: Any, name: str, test: Callable[[Any], Any] = lambda _: True) -> bool:
    is_rows = isinstance(examples, list) and isinstance(examples[0], Mapping)
    return is_rows and all(name in row and test(row[name]) for row in examples)
