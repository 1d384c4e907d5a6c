"""Cutting rows into batches that fit in memory."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from hf_selection.data.rows import Rows

IGNORED = -100  # the label of a position that takes no loss
_BYTES_A_TOKEN = 5


def chunks_by_length(rows: Rows, tokens: int, longest: int, overhead: int = 0) -> list[np.ndarray]:
    """Chunks of rows of like length, the longest first so that memory fails early.

    Args:
        tokens: About the size of a chunk.
        longest: The tokens to which a row is cut.
        overhead: What a row costs besides its own tokens.
    """
    order = np.argsort(-rows.sizes, kind="stable")
    costs = np.minimum(rows.sizes[order] / _BYTES_A_TOKEN, longest) + overhead
    chunk_count = math.ceil(costs.sum() / tokens)
    cost_before = np.cumsum(costs) - costs
    chunk_numbers = cost_before // (costs.sum() / chunk_count)
    return np.split(order, np.flatnonzero(np.diff(chunk_numbers)) + 1)


def pad(rows: Sequence[Sequence[int]], value: int, *, left: bool = False, width: int = 0) -> torch.Tensor:
    """The rows as one tensor, at least `width` wide."""
    width = max(width, *map(len, rows))
    padded = np.full((len(rows), width), value, np.int64)
    for line, row in zip(padded, rows):
        start = width - len(row) if left else 0
        line[start : start + len(row)] = row
    return torch.from_numpy(padded)


def attention_mask(rows: Sequence[Sequence[int]], *, left: bool = False) -> torch.Tensor:
    return pad([[1] * len(row) for row in rows], 0, left=left)


class Batcher:
    """Runs a function on batches within a token budget, and halves the budget for good when memory runs out."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def run[T](
        self, function: Callable[[list[int]], Iterable[T]], costs: Sequence[int], *, alike: bool = False
    ) -> list[T]:
        """The function's results, in the order of the rows.

        Args:
            function: From row numbers to one result each.
            costs: The tokens of each row.
            alike: Whether only rows of equal cost may share a batch.
        """
        pending = sorted(range(len(costs)), key=lambda row: -costs[row])
        results: dict[int, T] = {}
        while pending:
            widest = costs[pending[0]]
            candidates = [row for row in pending if costs[row] == widest] if alike else pending
            most_rows = max(1, self.budget // widest)
            batch_count = math.ceil(len(candidates) / most_rows)
            batch = candidates[: math.ceil(len(candidates) / batch_count)]  # equal batches, so none of leftovers
            answers = _unless_out_of_memory(function, batch)
            if answers is None:
                self.budget = len(batch) // 2 * widest
                clear_device_cache(garbage_collection=True)
                continue
            results.update(zip(batch, answers))
            pending = pending[len(batch) :]
        return [results[row] for row in range(len(costs))]


def _unless_out_of_memory[T](function: Callable[[list[int]], Iterable[T]], batch: list[int]) -> list[T] | None:
    try:
        with torch.inference_mode():
            return list(function(batch))
    except RuntimeError as error:
        is_memory = isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)
        if len(batch) == 1 or not is_memory:
            raise
        return None
