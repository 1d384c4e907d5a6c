"""Telling what a collator did to its rows: kept their order, changed it, or joined them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hf_selection.tracking.errors import TrackingError

type Examples = Sequence[Mapping[str, Any]]  # or whatever else a torch dataset gives, which `_all_have` rules out


def lengths_of(examples: Examples) -> list[int] | None:
    return [len(example["input_ids"]) for example in examples] if _all_have(examples, "input_ids") else None


def is_flattened(batch: Mapping[str, torch.Tensor], lengths: list[int]) -> bool:
    """Whether the rows lie end to end in one, as padding-free collators put them."""
    ids = batch.get("input_ids")
    if ids is None or len(ids) != 1 or ids.shape[-1] < sum(lengths):
        return False
    positions = batch.get("position_ids")
    if positions is None:
        return ids.shape[-1] == sum(lengths)
    starts = np.cumsum(lengths) - lengths
    return bool((positions[..., starts] == positions[..., :1]).all())


def traits_of(examples: Examples) -> dict[str, list[int]]:
    """Numbers of each example that outlive collation, taken before the collator can change them."""
    traits = {}
    for name in ("label", "labels"):
        if _all_have(examples, name, lambda label: isinstance(label, int) or getattr(label, "ndim", 1) == 0):
            traits["labels"] = [np.asarray(example[name]).item() for example in examples]
    if _all_have(examples, "input_ids", lambda ids: len(ids) > 0 and np.ndim(ids[0]) == 0):
        traits["lengths"] = [len(example["input_ids"]) for example in examples]
        traits["sums"] = [int(np.asarray(example["input_ids"]).sum()) for example in examples]
    return traits


def check_order(traits: dict[str, list[int]], batch: Mapping[str, torch.Tensor]) -> None:
    """Refuse a batch that has its examples' traits in another order."""
    collated = {"labels": batch.get("labels")}
    ids = batch.get("input_ids")
    if isinstance(ids, torch.Tensor) and "sums" in traits:
        mask = batch.get("attention_mask")
        if not isinstance(mask, torch.Tensor) or mask.shape != ids.shape:
            mask = torch.ones_like(ids)
        collated["lengths"] = mask.sum(-1)
        collated["sums"] = (ids * mask).sum(-1)
    for name, before in traits.items():
        values = collated.get(name)
        if not isinstance(values, torch.Tensor) or values.ndim != 1:
            continue
        after = values.tolist()
        if after != before and sorted(after) == sorted(before):
            raise TrackingError("The collator reorders each batch. Keep the order, or sort inside the model.")


def _all_have(examples: Examples, name: str, test: Callable[[Any], bool] = lambda _: True) -> bool:
    are_rows = isinstance(examples, list) and isinstance(examples[0], Mapping)
    return are_rows and all(name in example and test(example[name]) for example in examples)
