"""Arrow columns as text: whatever the column's type, one string a row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.text.messages import is_message, read_messages

type Column = pa.Array | pa.ChunkedArray

# What Scopus and its like put in an empty field, such as "[No abstract available]".
_PLACEHOLDER = r"(?i)^\s*\[?no (abstract|title|summary)( is)? (available|provided)\.?\]?\s*$"
_SPACE = pa.scalar(" ", pa.large_string())
_LINE_END = pa.scalar("\n", pa.large_string())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_chat(kind: pa.DataType | None) -> bool:
    return kind is not None and is_list(kind) and is_message(kind.value_type)


def is_text(kind: pa.DataType) -> bool:
    """Whether a column of this type holds strings, lists of strings, chats, or only nulls."""
    if is_chat(kind):
        return True
    if is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.value_type
    return is_string(kind) or pa.types.is_null(kind)


def as_text(column: Column) -> pa.Array:
    """One contiguous large-string array, with sentences joined by spaces, messages by line ends, and nulls empty."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [as_text(chunk) for chunk in column.chunks] or [pa.array([], pa.large_string())]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if is_chat(column.type):
        messages = read_messages(column.flatten()).texts
        return pc.binary_join(pa.LargeListArray.from_arrays(list_offsets(column), messages), _LINE_END)
    if is_list(column.type):
        sentences = as_text(column.flatten())
        return pc.binary_join(pa.LargeListArray.from_arrays(list_offsets(column), sentences), _SPACE)
    text = column.cast(pa.large_string())
    return text.fill_null("") if text.null_count else text


def joined(table: pa.Table) -> pa.Array:
    """All the table's columns as one text a row."""
    texts = [as_text(column) for column in table.columns]
    return texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, _SPACE)


def byte_lengths(column: pa.ChunkedArray) -> np.ndarray:
    """The size of each row's text."""
    if column.type in (pa.string(), pa.large_string()):
        return pc.binary_length(column).fill_null(0).to_numpy()
    lengths = [pc.binary_length(as_text(chunk)) for chunk in column.chunks]
    return pa.chunked_array(lengths, pa.int64()).to_numpy()


def has_words(column: Column) -> np.ndarray:
    """Which rows hold a letter or digit, and more than an exporter's placeholder."""
    return _holds(column, r"[\pL\pN]")


def has_text(column: Column) -> np.ndarray:
    """Which rows hold anything visible, be it only an emoji, and more than an exporter's placeholder."""
    return _holds(column, r"[^\s\pZ\p{Cc}\p{Cf}]")


def _holds(column: Column, pattern: str) -> np.ndarray:
    text = as_text(column)
    matches = pc.match_substring_regex(text, "[[:alnum:]]")  # Unicode's classes take a millisecond to compile
    if matches.false_count:
        matches = pc.match_substring_regex(text, pattern)
    is_placeholder = pc.match_substring_regex(text, _PLACEHOLDER)
    return pc.and_not(matches, is_placeholder).to_numpy(zero_copy_only=False)


def buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and row offsets of a large-string or large-binary array, without a copy."""
    _, offset_buffer, data_buffer = text.buffers()
    data = np.frombuffer(data_buffer or b"", np.uint8)
    all_offsets = np.frombuffer(offset_buffer or bytes(8), np.int64)
    offsets = all_offsets[text.offset : text.offset + len(text) + 1]
    # numba would compile every kernel again for writable arrays.
    data.flags.writeable = False
    offsets.flags.writeable = False
    return data, offsets


def from_buffers(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The reverse of `buffers`."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def offsets_of(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Where each of rows with these lengths starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def list_offsets(lists: Column) -> np.ndarray:
    """The offsets of the rows in `lists.flatten()`. A null list is empty."""
    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())


def with_room(array: np.ndarray, size: int) -> np.ndarray:
    """The array if it holds `size` entries, else a zero-padded copy at least twice as long."""
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger
