"""Writing a dataset's splits as Parquet files."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage

from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows
from hf_selection.runtime.files import file_digest

_GROUP_BYTES = 16 << 20
_GROUPS_A_FILE = 16
_FILES_AT_ONCE = 4
_MEDIA_ROWS_A_GROUP = 100  # as the Hub advises for images and audio, whose viewer reads a whole group for one row


def check_splits(splits: Mapping[str, Dataset]) -> None:
    """Refuse splits that `load_dataset` could not read back."""
    for name, split in splits.items():
        if not re.fullmatch(r"\w+(\.\w+)*", name) or name.lower() == "all":
            raise ValueError(
                f"`datasets` cannot load a split called {name!r}. Rename it, with letters, digits and '_'."
            )
        if len(split) and split.features != splits["train"].features:
            raise ValueError(
                f"Split {name!r} has other columns or types than 'train', so they could not be loaded together. "
                "Make them alike."
            )


@dataclass(frozen=True)
class _Task:
    """Row groups for one thread to write. Those of a split with media fill as many files as they need, others one."""

    stem: Path
    number: int
    groups: Iterable[pa.Table]
    schema: pa.Schema
    holds_media: bool


def write_splits(splits: Mapping[Path, Dataset]) -> dict[Path, list[Path]]:
    """Write files whose names start with each path. An empty split gets none, as it could not be loaded.

    A name ends in a hash of the content: `load_dataset` caches by the card's list of names, and would otherwise return
    the rows of an earlier run.
    """
    tasks = [task for stem, split in splits.items() for task in _tasks(stem, split)]
    files: dict[Path, list[Path]] = {}
    with (
        progress_bar("Writing", sum(map(len, splits.values()))) as progress,
        ThreadPoolExecutor(_FILES_AT_ONCE) as pool,
    ):
        for task, written in zip(tasks, pool.map(lambda task: list(_write(task, progress.update)), tasks)):
            files.setdefault(task.stem, []).extend(written)
    return files


def _tasks(stem: Path, split: Dataset) -> Iterator[_Task]:
    rows = Rows.of(split)
    schema = split.features.arrow_schema
    if any(map(require_storage_embed, split.features.values())):
        yield _Task(stem, 0, _media_groups(rows, schema), schema, holds_media=True)
        return
    groups = rows.chunks(_GROUP_BYTES, any_order=False)
    for number, start in enumerate(range(0, len(groups), _GROUPS_A_FILE)):
        yield _Task(stem, number, map(rows.take, groups[start : start + _GROUPS_A_FILE]), schema, holds_media=False)


def _media_groups(rows: Rows, schema: pa.Schema) -> Iterator[pa.Table]:
    """Images and audio may be held as paths, so their size shows only when they are read, a few rows at a time."""
    group: list[pa.Table] = []
    start = 0
    step = 1
    while start < len(rows):
        room = _MEDIA_ROWS_A_GROUP - sum(map(len, group))
        taken = rows.take(np.arange(start, min(start + step, start + room, len(rows))))
        group.append(embed_table_storage(taken.replace_schema_metadata(schema.metadata)))
        start += len(taken)
        bytes_a_row = group[-1].nbytes // len(taken) + 1
        step = int(np.clip(_GROUP_BYTES // 4 // bytes_a_row, 1, 2 * step))
        if len(taken) == room or start == len(rows) or sum(table.nbytes for table in group) >= _GROUP_BYTES:
            yield pa.concat_tables(group)
            group = []


def _write(task: _Task, report: Callable[[int], object]) -> Iterator[Path]:
    groups = iter(task.groups)
    group = next(groups, None)
    number = task.number
    while group is not None:
        file = Path(f"{task.stem}-{number:05}")
        file.parent.mkdir(exist_ok=True)
        size = 0
        options = {"write_page_index": True, "use_dictionary": False} if task.holds_media else {}
        with pq.ParquetWriter(file, task.schema, **options) as writer:
            while group is not None and size < _GROUP_BYTES * _GROUPS_A_FILE:
                writer.write_table(group.replace_schema_metadata(task.schema.metadata))
                report(len(group))
                size += group.nbytes if task.holds_media else 0
                group = next(groups, None)
        yield file.rename(f"{file}-{file_digest(file)}.parquet")
        number += 1
