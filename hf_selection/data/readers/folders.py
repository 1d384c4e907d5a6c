"""Which files a folder holds, and which split each belongs to."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from hf_selection.data.defaults import MANIFEST_FILE

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev", "eval"},
    "test": {"test", "testing"},
}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_in(root: Path) -> Iterator[Path]:
    """All files, linked ones too, in the order of their names. An output folder of ours stands for its files.

    Hidden files, and what macOS and Python leave about, are none. A folder that is reached twice is read once.
    """
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=_raise, followlinks=True):
        is_repeat = os.path.realpath(folder) in visited
        visited.add(os.path.realpath(folder))
        if is_repeat or MANIFEST_FILE in names:
            subfolders.clear()
            yield Path(folder)
            continue
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        yield from (Path(folder, name) for name in sorted(names) if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "__pycache__")


def _raise(error: OSError) -> None:
    raise error


def partition_values(name: str) -> dict[str, str | None]:
    """The columns that Hive and Spark keep in the names of folders, as in `year=2020/part-0.parquet`."""
    pairs = [part.split("=", 1) for part in name.split("/")[:-1] if re.fullmatch(r"\w+=.*", part)]
    return {column: None if value == _HIVE_NULL else unquote(value) for column, value in pairs}


def splits_by_name(names: Sequence[str]) -> list[str]:
    """The split of each file. Where no name tells one, all files are train.

    Raises:
        ValueError: Only some names tell a split, or one tells two.
    """
    splits = [_split_in(name) for name in names]
    if any(splits) and not all(splits):
        raise ValueError(
            f"{names[splits.index('')]} is not named after a split. "
            "Put train, validation or test in its name, or move it away."
        )
    return [split or "train" for split in splits]


def _split_in(name: str) -> str:
    """The innermost part of the path that names a split decides."""
    for part in reversed(name.split("/")):
        if "=" in part and not part.startswith("split="):  # the value of a column
            continue
        words = set(re.split(r"[^a-z]+", part.lower()))
        named = [split for split, usual in _SPLIT_WORDS.items() if words & usual]
        if len(named) > 1:
            raise ValueError(f"{name} could belong to {' or '.join(named)}. Rename it after one split.")
        if named:
            return named[0]
    return ""
