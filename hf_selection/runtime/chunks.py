"""Running one function over all rows, chunk by chunk: across threads and processes, with finished chunks saved."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
import pyarrow as pa

from hf_selection.data.digests import digest, table_bytes, table_digest, table_from_bytes
from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows, inverse
from hf_selection.runtime import processes
from hf_selection.runtime.cache import Progress, job

Work = Callable[[pa.Table], pa.Table]

_SMALLEST_CHUNK = 1 << 18  # bytes that are worth a thread
_LARGEST_CHUNK = 1 << 22  # bytes that take little memory in each


@dataclass(frozen=True)
class Sharing:
    """How the processes of a launch, and a rerun after a kill, know the same work.

    Attributes:
        label: For the progress bar.
        key: A digest of everything but the rows and the weights that decides the results.
        weights: A digest of the model. Processes that do the same work must agree on it.
        resumable: Whether finished chunks are worth saving.
    """

    label: str
    key: str
    weights: str = ""
    resumable: bool = False


def run_chunks(
    work: Work, rows: Rows, chunks: list[np.ndarray], *, threads: int = 1, sharing: Sharing | None = None
) -> pa.Table:
    """The results of `work` on each chunk, in the order of `rows`.

    With `sharing`, the processes that make this call with the same rows divide the chunks: each takes the next that
    nobody has taken. A process that makes it alone, or with other rows, does them all.

    Args:
        chunks: Row numbers, each once, in at least one chunk. Results do not depend on the number of processes, as
            long as the chunks do not.

    Raises:
        ValueError: Another process does the same work with other weights.
    """
    # The bar counts chunks, which take about equally long. Rows do not, so they would tell a wrong time to go.
    label = f"{sharing.label}, {len(rows):,} rows" if sharing else None
    with job(), progress_bar(label, len(chunks), "chunks") as bar:
        runner = _Runner(work, rows, chunks, sharing)
        results = {}
        for number, result in runner.results(threads):
            results[number] = result
            bar.update()
    in_chunk_order = pa.concat_tables([results[number] for number in range(len(chunks))], promote_options="permissive")
    return in_chunk_order.take(inverse(np.concatenate(chunks)))


class _Runner:
    def __init__(self, work: Work, rows: Rows, chunks: list[np.ndarray], sharing: Sharing | None) -> None:
        self._work = work
        self._rows = rows
        self._chunks = chunks
        self._saved = Progress()
        self._conversation = None
        self._names = [""] * len(chunks)
        board = processes.board() if sharing else None
        if sharing is None or not (sharing.resumable or board):
            return
        self._names = [table_digest(rows.take(chunk)) for chunk in chunks]
        if sharing.resumable:
            self._saved = Progress.in_cache("chunks", digest(sharing.key, sharing.weights, self._names))
        if board is not None:
            self._conversation = board.open(digest(sharing.key, self._names))
            if sharing.weights and self._conversation.first_value("weights", sharing.weights) != sharing.weights:
                raise ValueError(
                    "The processes hold different weights, or compute in different precisions, so their results would "
                    "not belong together. Load the same checkpoint in each. `load_best_model_at_end` does so "
                    "only on the machine that saved it."
                )

    def results(self, threads: int) -> Iterator[tuple[int, pa.Table]]:
        """Each chunk's number and result: first ours, then those of the other processes."""
        numbers = sorted(range(len(self._chunks)), key=lambda number: not self._saved.has(self._names[number]))
        taken_by_others = []
        for number, result in zip(numbers, in_threads(self._run_if_free, numbers, threads)):
            if result is None:
                taken_by_others.append(number)
            else:
                yield number, result
        if self._conversation is None:
            return
        for number in taken_by_others:
            sender = self._conversation.claim(str(number))
            content = self._conversation.wait(str(number), sender)
            yield number, table_from_bytes(content)
        self._conversation.close(map(str, numbers))

    def _run_if_free(self, number: int) -> pa.Table | None:
        if self._conversation is None:
            return self._run(number)
        if self._conversation.claim(str(number)) != processes.rank_and_count()[0]:
            return None
        with self._conversation.reporting_errors(str(number)):
            result = self._run(number)
            self._conversation.post(str(number), table_bytes(result).to_pybytes())
        return result

    def _run(self, number: int) -> pa.Table:
        name = self._names[number]
        saved = self._saved.load(name)
        if saved is not None:
            return table_from_bytes(saved)
        result = self._work(self._rows.take(self._chunks[number]))
        if name:
            self._saved.save(name, table_bytes(result))
        return result


def run_on_text(work: Work, rows: Rows, sharing: Sharing | None = None) -> pa.Table:
    """Run work that treats each row by itself, and releases the GIL, on all cores."""
    is_shared = sharing is not None and processes.count() > 1  # the processes may differ in their cores
    chunks = rows.chunks(_LARGEST_CHUNK) if is_shared else text_chunks(rows)
    return run_chunks(work, rows, chunks, threads=thread_count(), sharing=sharing)


def text_chunks(rows: Rows) -> list[np.ndarray]:
    """Chunks that keep all threads busy."""
    bytes_a_thread = int(rows.sizes.sum()) // thread_count() + 1
    return rows.chunks(min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, bytes_a_thread)))


def thread_count() -> int:
    return numba.config.NUMBA_NUM_THREADS


def in_threads[T, R](run: Callable[[T], R], tasks: Sequence[T], threads: int) -> Iterator[R]:
    if threads == 1 or len(tasks) < 2:
        return map(run, tasks)
    return _pool(threads, os.getpid()).map(run, tasks)


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """Kept, as new threads cost more than they gain on one of `map`'s batches. A forked process makes its own."""
    return ThreadPoolExecutor(threads)
