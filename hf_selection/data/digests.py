"""Digests of whole tables, to key what may be reused."""

import pyarrow as pa
import xxhash
from datasets import Dataset

from hf_selection.data.rows import Rows
from hf_selection.data.stored import to_json


def digest(*values: object) -> str:
    """A digest of plain values and dataclasses."""
    return xxhash.xxh3_128_hexdigest(to_json(values).encode())


def table_digest(table: pa.Table) -> str:
    return xxhash.xxh3_128_hexdigest(table_bytes(table))


def dataset_digest(dataset: Dataset) -> str:
    """A digest of a dataset's rows. Its fingerprint tells how it was made, which is not the same as what it holds."""
    return digest(*map(table_digest, Rows.of(dataset).tables()))


def table_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema.remove_metadata()) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getvalue()


def table_from_bytes(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
