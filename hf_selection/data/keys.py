"""A 64-bit key for each value of a column, the same however the value is stored.

Tracking state holds these keys, so they are part of its format and must never change.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from numba import njit, uint64

from hf_selection.data.rows import Rows, inverse
from hf_selection.text.arrays import Column, buffers, is_list, is_string, list_offsets
from hf_selection.text.compiled import compiled

_MULTIPLIER = np.array([0x9E3779B97F4A7C15], np.uint64)[0]
_NULL = 0x6E756C6C6E756C6C
_CHUNK_BYTES = 1 << 24


def column_keys(dataset: Dataset, name: str) -> np.ndarray:
    """The key of each row's value in a column."""
    rows = Rows.of(dataset, [name])
    if rows.positions is None:
        return value_keys(rows.table.column(0))
    if 2 * len(rows) >= len(rows.table):  # reading everything in place is then faster than gathering
        return value_keys(rows.table.column(0))[rows.positions]
    chunks = rows.chunks(_CHUNK_BYTES) or [np.zeros(0, np.int64)]
    keys = np.concatenate([value_keys(rows.take(chunk).column(0)) for chunk in chunks])
    return keys[inverse(np.concatenate(chunks))]


def value_keys(column: Column) -> np.ndarray:
    """The key of each value. The width of numbers and offsets, and the order of an object's fields, do not count."""
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.zeros(0, np.uint64), *map(value_keys, _in_parts(column))])
    keys = _keys_of_present_values(column)
    if column.null_count:
        keys[column.is_null().to_numpy(zero_copy_only=False)] = _NULL
    return keys


def _in_parts(column: pa.ChunkedArray) -> Iterator[pa.Array]:
    """Lists are cut into parts of a bounded size, as each of their items gets a key first."""
    for chunk in column.chunks:
        rows = len(chunk) * _CHUNK_BYTES // (chunk.nbytes + 1) + 1 if is_list(chunk.type) else len(chunk) + 1
        yield from (chunk.slice(start, rows) for start in range(0, len(chunk), rows))


def unordered_digest(keys: np.ndarray) -> str:
    """Of all the keys, whatever their order."""
    return f"{keys.sum(dtype=np.uint64):016x}"


def combine(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """One key a row from several, in which their order counts."""
    for other in others:
        first = _combine(first, other)
    return first


def _keys_of_present_values(array: pa.Array) -> np.ndarray:
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return value_keys(array.storage)
    if pa.types.is_dictionary(kind):
        return value_keys(array.dictionary_decode())
    if pa.types.is_null(kind):
        return np.zeros(len(array), np.uint64)
    if pa.types.is_map(kind):
        return value_keys(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_struct(kind):
        fields = dict(zip(kind.names, array.flatten()))
        return combine(np.zeros(len(array), np.uint64), *(value_keys(fields[name]) for name in sorted(fields)))
    if is_list(kind):
        return sequence_keys(value_keys(array.flatten()), list_offsets(array))
    if pa.types.is_floating(kind):
        return _as_numpy(array, pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return _as_numpy(array, pa.int64())
    if not (is_string(kind) or "binary" in str(kind)):  # such as dates and decimals
        array = array.cast(pa.large_string())
    return _byte_keys(*buffers(array.cast(pa.large_binary())))


def _as_numpy(array: pa.Array, kind: pa.DataType) -> np.ndarray:
    """A number is its own key."""
    numbers = array.cast(kind, safe=False)
    numbers = pc.fill_null(numbers, 0) if numbers.null_count else numbers
    return numbers.to_numpy(zero_copy_only=False, writable=True).view(np.uint64)


@njit(inline="always")
def mix(state: int, value: int) -> int:
    """The state of a hash after one more value."""
    state = (state ^ value) * _MULTIPLIER
    state = (state ^ state >> uint64(32)) * _MULTIPLIER
    return (state ^ state >> uint64(29)) + _MULTIPLIER


@compiled
def _combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    keys = np.empty(len(first), np.uint64)
    for row in range(len(first)):
        keys[row] = mix(mix(uint64(0), first[row]), second[row])
    return keys


@compiled
def sequence_keys(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """One key for each row of a ragged array of keys."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        state = _MULTIPLIER
        for value in values[offsets[row] : offsets[row + 1]]:
            state = mix(state, value)
        keys[row] = state
    return keys


@compiled
def _byte_keys(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        value = data[offsets[row] : offsets[row + 1]]
        whole = len(value) // 8 * 8
        state = mix(_MULTIPLIER, uint64(len(value)))
        for word in value[:whole].view(np.uint64):
            state = mix(state, word)
        rest = uint64(0)
        for byte in value[whole:]:
            rest = rest << uint64(8) | uint64(byte)
        keys[row] = mix(state, rest)
    return keys
