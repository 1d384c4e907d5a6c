"""The batches that `map` and `filter` hand to a function, in any format."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from datasets.formatting.formatting import LazyBatch, LazyRow

from hf_selection.data.arguments import quoted
from hf_selection.data.fields import reads_from, values_of

# A mapping from names to lists, arrays or tensors, an Arrow table, or a data frame, by the dataset's format.
type Batch = Any


def batch_table(batch: Batch, names: Sequence[str]) -> pa.Table:
    """The named columns of a batch, without decoding them where possible.

    Raises:
        ValueError: The batch lacks one of them, or is a single row.
    """
    present = column_names(batch)
    columns = {}
    for name in names:
        holders = [name] if name in present else [column for column in present if reads_from(name, column)]
        if not holders:
            raise ValueError(f"No column {name!r}. The columns are: {quoted(present)}.")
        columns[name] = values_of(pa.table({holder: _as_arrow(batch, holder) for holder in holders}), name)
    return pa.table(columns)


def column_names(batch: Batch) -> list[str]:
    return list(batch.column_names if isinstance(batch, pa.Table) else batch.keys())


def with_new_columns(batch: Batch, new: pa.Table) -> Batch:
    """What to return to `map`, which in the formats of tables keeps only what the function returns."""
    if isinstance(batch, pa.Table):
        return pa.table(dict(zip(batch.column_names, batch.columns)) | dict(zip(new.column_names, new.columns)))
    columns = {name: _for_map(new[name]) for name in new.column_names}
    return batch.assign(**columns) if hasattr(batch, "assign") else columns


def _for_map(column: pa.ChunkedArray) -> object:
    """NumPy is fastest, but has no nulls."""
    is_plain = pa.types.is_primitive(column.type) and not column.null_count
    return column.to_numpy() if is_plain else column.to_pylist()


def _as_arrow(batch: Batch, name: str) -> object:
    if isinstance(batch, LazyBatch) and name in batch.keys_to_format:
        return batch.pa_table[name]
    values = batch[name]
    if isinstance(batch, LazyRow) or isinstance(values, str | int | float | None):
        raise ValueError("This function takes a batch of rows, not one row: pass `batched=True`.")
    return as_array(values) if isinstance(batch, Mapping) else values


def as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """A list, a NumPy array or a tensor as an Arrow array."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "detach") or getattr(values, "ndim", 1) > 1:
        is_float32 = str(values.dtype).endswith("float32") and values.ndim == 1
        return pa.array(values.tolist(), pa.float32() if is_float32 else None)
    return pa.array(values)
