"""Running one function over all rows, piece by piece: across threads and processes, with finished pieces saved."""

import heapq
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

import datasets
import numpy as np
import pyarrow as pa
import xxhash
from datasets.fingerprint import Hasher

from hf_selection.core import processes
from hf_selection.core.columns import digest
from hf_selection.core.files import cache_folder, load_table, table_bytes, write_whole
from hf_selection.core.rows import Rows, inverse

T = TypeVar("T")
R = TypeVar("R")
Work = Callable[[pa.Table], pa.Table]


def run_pieces(
    work: Work,
    rows: Rows,
    pieces: list[np.ndarray],
    *,
    threads: int = 1,
    shared: bool = False,
    save_as: object = None,
    label: str | None = None,
) -> pa.Table:
    """The results of `work` on each piece, in the order of `rows`.

    Args:
        pieces: Row numbers, each once, in at least one piece. Results do not depend on the number of processes, as
            long as the pieces do not.
        shared: Divide the pieces among the launcher's processes, which must all make this call.
        save_as: Everything but the rows that decides the result. When given, each finished piece is saved under a
            hash of this and its rows, and is never computed again.
        label: Shows a progress bar.
    """
    rank, count = processes.rank_and_count() if shared else (0, 1)
    files: list[Path] = []
    if save_as is not None and datasets.is_caching_enabled():
        folder = cache_folder() / "pieces" / Hasher.hash(save_as)
        files = [folder / f"{digest(rows.take(piece))}.arrow" for piece in pieces]
    done = {number: load_table(file) for number, file in enumerate(files) if rank == 0 and file.exists()}
    mine = [number for number in range(len(pieces)) if number not in done]
    if count > 1:
        mine = _share(_agreed(rows, mine), [int(rows.sizes[piece].sum()) for piece in pieces], count)[rank]

    def run(number: int) -> pa.Table:
        result = work(rows.take(pieces[number]))
        if files:
            write_whole(files[number], table_bytes(result))
        return result

    with processes.progress_bar(label, sum(len(pieces[number]) for number in mine)) as progress:
        for number, result in zip(mine, in_threads(run, mine, threads)):
            done[number] = result
            progress.update(len(result))
    for theirs in processes.gather(done) if count > 1 else []:
        done |= theirs
    return pa.concat_tables([done[number] for number in range(len(pieces))]).take(inverse(np.concatenate(pieces)))


def _agreed(rows: Rows, pending: list[int]) -> list[int]:
    """The main process's pending pieces, once it is clear that all processes hold the same rows."""
    views = processes.gather((xxhash.xxh3_64_hexdigest(rows.sizes.data), pending))
    if len({signature for signature, _ in views}) > 1:
        raise ValueError("The processes hold different rows. Give each the whole dataset, shuffled with one seed.")
    return views[0][1]


def _share(numbers: list[int], costs: list[int], count: int) -> list[list[int]]:
    """Deal the pieces out, dearest first, each to the process with the least text so far."""
    loads = [(0, rank) for rank in range(count)]
    shares: list[list[int]] = [[] for _ in range(count)]
    for number in sorted(numbers, key=lambda number: -costs[number]):
        load, rank = loads[0]
        shares[rank].append(number)
        heapq.heapreplace(loads, (load + costs[number], rank))
    return shares


def in_threads(run: Callable[[T], R], tasks: list[T], threads: int) -> Iterator[R]:
    return map(run, tasks) if threads == 1 or len(tasks) < 2 else _pool(threads, os.getpid()).map(run, tasks)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """Kept, as new threads cost more than they gain on one of `map`'s batches. A forked process makes its own."""
    return ThreadPoolExecutor(threads)
