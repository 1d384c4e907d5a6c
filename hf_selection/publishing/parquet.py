"""Writing a dataset's splits as Parquet files."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets import Dataset
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage

from hf_selection.core.files import file_digest
from hf_selection.core.processes import progress_bar
from hf_selection.core.rows import Rows

_GROUP_BYTES, _GROUPS_A_FILE, _FILES_AT_ONCE = 16 << 20, 16, 4


def check_splits(splits: Mapping[str, Dataset]) -> None:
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


def write_splits(splits: Mapping[Path, Dataset]) -> dict[Path, list[Path]]:
    """Write files whose names start with each path. An empty split gets none, as it could not be loaded.

    A name ends in a hash of the content: `load_dataset` caches by the card's list of names, and would otherwise return
    the rows of an earlier run.
    """
    tasks = []
    for stem, split in splits.items():
        groups = Rows.of(split, split.column_names).pieces(_GROUP_BYTES, any_order=False)
        for number, start in enumerate(range(0, len(groups), _GROUPS_A_FILE)):
            tasks.append((stem, number, groups[start : start + _GROUPS_A_FILE]))

    def write(stem: Path, number: int, groups: list[np.ndarray]) -> Path:
        split, file = splits[stem], Path(f"{stem}-{number:05}")
        rows, schema = Rows.of(split, split.column_names), split.features.arrow_schema
        has_files = any(map(require_storage_embed, split.features.values()))  # such as images, held as paths
        file.parent.mkdir(exist_ok=True)
        with pq.ParquetWriter(file, schema) as writer:
            for group in groups:
                table = rows.take(group).replace_schema_metadata(schema.metadata)
                writer.write_table(embed_table_storage(table) if has_files else table)
                progress.update(len(group))
        return file.rename(f"{file}-{file_digest(file)}.parquet")

    files: dict[Path, list[Path]] = {}
    total = sum(map(len, splits.values()))
    with progress_bar("Writing", total) as progress, ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        for (stem, *_), file in zip(tasks, pool.map(write, *zip(*tasks))):
            files.setdefault(stem, []).append(file)
    return files
