"""The vectors of a dataset's texts: computed once, by all processes together, and kept in the cache by their text."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.data.digests import digest
from hf_selection.data.keys import value_keys
from hf_selection.data.rows import Rows
from hf_selection.models import devices
from hf_selection.models.batching import chunks_by_length
from hf_selection.models.encoder import Encoder
from hf_selection.runtime import cache
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.runtime.files import replacing
from hf_selection.text.arrays import Column

logger = logging.getLogger(__name__)
Encode = Callable[[Column], list[np.ndarray]]
_VERSION = 1  # raise it when any text gets another vector
_ROWS_A_FILE = 100_000
_BATCHES_A_CHUNK = 8
_SCHEMA = pa.schema({"key": pa.uint64(), "vectors": pa.large_list(pa.float16())})


def text_vectors(encoder: Encoder, texts: Rows, *, is_whole_job: bool = True) -> Rows:
    """For each row of a single column, the numbers of its unit vector.

    Args:
        is_whole_job: False for one of `map`'s batches, which is neither shared with other processes nor kept.
    """
    if not is_whole_job:
        return Rows(_encoded(encoder.of_texts, texts.read()).select(["vectors"]))
    return _vectors(encoder, texts, "texts", encoder.of_texts)


def word_vectors(encoder: Encoder, sentences: Rows) -> Rows:
    """For each row of a single column of lists of words, the numbers of its words' unit vectors, end to end."""
    return _vectors(encoder, sentences, "words", encoder.of_words)


def _vectors(encoder: Encoder, rows: Rows, kind: str, encode: Encode) -> Rows:
    name = digest(_VERSION, kind, encoder.revision, devices.dtype_name(encoder.dtype))
    folder = cache.cache_folder() / "vectors" / name
    keys = np.concatenate([np.zeros(0, np.uint64), *(value_keys(table.column(0)) for table in rows.tables())])
    tables = _stored_tables(folder, keys)
    distinct, firsts = np.unique(keys, return_index=True)
    missing = np.sort(firsts[~np.isin(distinct, _keys_in(tables))])

    work = partial(_encoded, encode)
    chunk_tokens = _BATCHES_A_CHUNK * devices.token_budget(devices.default_device())
    starts = range(0, len(missing), _ROWS_A_FILE)
    for number, start in enumerate(starts, 1):
        part = rows.subset(missing[start : start + _ROWS_A_FILE])
        chunks = chunks_by_length(part, chunk_tokens, chunk_tokens)
        label = "Embedding" if len(starts) == 1 else f"Embedding part {number} of {len(starts)}"
        sharing = Sharing(label, name, resumable=len(chunks) > 1)
        tables.append(_saved(run_chunks(work, part, chunks, sharing=sharing), folder))

    known = _keys_in(tables)
    order = np.argsort(known, kind="stable")
    positions = order[np.searchsorted(known, keys, sorter=order)]
    return Rows(pa.concat_tables([_SCHEMA.empty_table(), *tables]).select(["vectors"]), positions)


def _encoded(encode: Encode, table: pa.Table) -> pa.Table:
    vectors = [one.astype(np.float16).ravel() for one in encode(table.column(0))]
    return pa.table([value_keys(table.column(0)), vectors], schema=_SCHEMA)


def _keys_in(tables: list[pa.Table]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.uint64), *(table["key"].to_numpy() for table in tables)])


def _stored_tables(folder: Path, keys: np.ndarray) -> list[pa.Table]:
    """The files that hold any of these keys. Those of any model that were long unused are deleted."""
    if not datasets.is_caching_enabled():
        return []
    wanted = pa.array(keys)
    tables = []
    for file in sorted(folder.parent.glob("*/*")):
        with contextlib.suppress(OSError, pa.ArrowInvalid):  # another process has deleted it, or it is damaged
            if file.stat().st_mtime < time.time() - cache.SECONDS_KEPT:
                file.unlink()
            elif file.parent == folder and file.suffix == ".arrow":
                table = _mapped(file)
                if pc.any(pc.is_in(wanted, table["key"].combine_chunks())).as_py():
                    tables.append(table)
                    file.touch()
    return tables


def _saved(table: pa.Table, folder: Path) -> pa.Table:
    """The table as read from a new file, or as it is where the cache takes nothing."""
    if not datasets.is_caching_enabled():
        return table
    file = folder / f"{secrets.token_hex(8)}.arrow"
    try:
        with replacing(file) as draft, pa.ipc.new_file(draft, table.schema) as writer:
            writer.write_table(table)
    except OSError as error:
        logger.warning("The vectors cannot be saved, so the next check will compute them again. %s", error)
        return table
    return _mapped(file)


def _mapped(file: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
