"""Telling which of the loader's batches a forward pass was given."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hf_selection.tracking.loaders import TaggedBatch, batches_in_use

_NOT_INPUTS = ("label", "mask", "token_type", "position")  # too often alike in different rows to tell them apart


class Pass(NamedTuple):
    """One call of a module."""

    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, object]
    outputs: object
    learns: bool  # whether it was made with gradients


def batch_behind(args: Sequence[object], kwargs: Mapping[str, object]) -> TaggedBatch | None:
    """The batch that holds the very tensors of this call, or else equal ones, as CPU processes copy them."""
    given = {str(place): value for place, value in enumerate(args)} | dict(kwargs)
    for value in list(given.values()):
        if isinstance(value, Mapping):
            given |= value
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor) and _is_input(name)}
    candidates = list(batches_in_use())
    for is_same in (operator.is_, _equal):
        for candidate in candidates:
            if _holds(candidate.batch, tensors, is_same):
                return candidate
    return None


def _holds(batch: Mapping[str, Tensor], tensors: dict[str, Tensor], is_same: Callable[[Tensor, object], bool]) -> bool:
    """Whether all tensors that bear a name of the batch are the batch's; where none does, whether any is."""
    named = [name for name in tensors if name in batch]
    if named:
        return all(is_same(tensors[name], batch[name]) for name in named)
    return any(is_same(tensor, batch[name]) for name in filter(_is_input, batch) for tensor in tensors.values())


def _is_input(name: str) -> bool:
    return not any(part in str(name) for part in _NOT_INPUTS)


def _equal(one: Tensor, other: object) -> bool:
    return isinstance(other, Tensor) and one.shape == other.shape and torch.equal(one, other.to(one))
