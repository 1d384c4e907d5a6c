"""Arrow columns as text: whatever the column's type, one string a row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# What Scopus and its like put in an empty field, such as "[No abstract available]".
_PLACEHOLDER = r"(?i)^\s*\[?no (abstract|title|summary)( is)? (available|provided)\.?\]?\s*$"


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_text(kind: pa.DataType) -> bool:
    """Whether a column of this type holds strings, lists of strings, or only nulls."""
    if is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous large-string array, with sentences joined by spaces and nulls empty."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [as_text(chunk) for chunk in column.chunks] or [pa.array([], pa.large_string())]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        sentences = pa.LargeListArray.from_arrays(offsets, as_text(column.flatten()))
        return pc.binary_join(sentences, _large(" "))
    column = column.cast(pa.large_string())
    return column.fill_null("") if column.null_count else column


def joined(table: pa.Table) -> pa.Array:
    """All the table's columns as one text a row."""
    texts = [as_text(column) for column in table.columns]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, _large(" "))


def byte_lengths(column: pa.ChunkedArray) -> np.ndarray:
    """The size of each row's text."""
    if column.type in (pa.string(), pa.large_string()):
        return pc.binary_length(column).fill_null(0).to_numpy()
    return pa.chunked_array([pc.binary_length(as_text(chunk)) for chunk in column.chunks], pa.int64()).to_numpy()


def has_text(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Which rows hold a letter or digit, and more than an exporter's placeholder."""
    text = as_text(column)
    found = pc.and_not(pc.match_substring_regex(text, r"[\pL\pN]"), pc.match_substring_regex(text, _PLACEHOLDER))
    return found.to_numpy(zero_copy_only=False)


def buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The UTF-8 bytes and row offsets of an array from `as_text`, without a copy."""
    _, offsets, data = text.buffers()
    views = (
        np.frombuffer(data or b"", np.uint8),
        np.frombuffer(offsets or bytes(8), np.int64)[text.offset : text.offset + len(text) + 1],
    )
    for view in views:
        view.flags.writeable = False  # numba would compile every kernel again for writable arrays
    return views


def with_room(array: np.ndarray, size: int) -> np.ndarray:
    """The array if it holds `size` entries, else a zero-padded copy at least twice as long."""
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


def _large(value: str) -> pa.Scalar:
    return pa.scalar(value, pa.large_string())
