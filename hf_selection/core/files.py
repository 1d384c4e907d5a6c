"""Where we keep files, and writing one whole or not at all."""

import contextlib
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import xxhash


def cache_folder() -> Path:
    return Path(datasets.config.HF_DATASETS_CACHE) / "hf_selection"


def write_whole(file: Path, content: Any) -> None:
    """Neither a kill, a full disk nor another process leaves half a file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


def table_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema.remove_metadata()) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def load_table(file: Path) -> pa.Table:
    return pa.ipc.open_stream(file.read_bytes()).read_all()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for data. It is beside the cache, as the system's own may be held in memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache_folder(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)
