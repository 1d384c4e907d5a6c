"""The compiled loops over bytes and tokens.

All release the GIL and are run from plain threads: `parallel=True` would kill a later `Dataset.map(num_proc=2)`.
Indices in the hot loops are unsigned, which spares numba's check for negative ones.
"""

import numpy as np
import xxhash
from numba import njit, uint64

from hf_selection.text.compiled import compiled
from hf_selection.text.scripts import IDEOGRAPH, LETTER, MARK, SEPARATOR

_ONE, _TWO, _THREE, _EIGHT, _SIXTEEN = np.array([1, 2, 3, 8, 16], np.uint64)
_GOLDEN = np.array([0x9E3779B97F4A7C15], np.uint64)[0]
_ASCII = [chr(point).lower() for point in range(128)]
_ASCII_CODES = np.array([xxhash.xxh3_64_intdigest(character.encode()) for character in _ASCII], np.uint64)
_ASCII_MASKS = np.array([character.isalnum() * (2**64 - 1) for character in _ASCII], np.uint64)
_LOWER_CASE = np.frombuffer(b" " * 8, np.uint64)[0]  # the bit that small letters and digits have
# By a word's length, which of its first 8 and next 8 bytes are its own.
_FIRST_BYTES, _NEXT_BYTES = (255 * np.tri(17, 16, -1, np.uint8)).view(np.uint64).T.copy()


@njit(inline="always")
def _six(continuation: int) -> int:
    return uint64(continuation & 0x3F)


@njit(inline="always")
def _scramble(value: int) -> int:
    value = uint64(value) * _GOLDEN
    return (value ^ value >> uint64(32)) * _GOLDEN


@njit(inline="always")
def _slot(key: int, mask: int) -> int:
    return key * _GOLDEN >> uint64(32) & mask


@njit(inline="always")
def _locate(key: int, slots: np.ndarray, known: np.ndarray) -> int:
    """The slot that holds the key, or the free one where it belongs. A slot is 0, or a position in `known` plus one."""
    mask = uint64(len(slots) - 1)
    slot = _slot(key, mask)
    while slots[slot] and known[uint64(slots[slot]) - _ONE] != key:
        slot = slot + _ONE & mask
    return slot


@njit(inline="always")
def _split_row(data: np.ndarray, at: int, stop: int, classes: np.ndarray, words: np.ndarray) -> int:
    """Write the (hash, start, end) of each word in `data[at:stop]`, and return their number.

    The hash is blind to ASCII case. The ASCII path has no branch, as a mispredicted one at every word would cost more
    than the rest of the work: it writes the open word at every byte, and moves on when the word has ended.
    """
    count, start, hashed, current = uint64(0), at, uint64(0), uint64(SEPARATOR)
    while at < stop:
        point = uint64(data[at])
        words[count], words[count + _ONE], words[count + _TWO] = hashed, start, at
        if point < 0x80 and current <= LETTER:
            code = _ASCII_CODES[point]
            inside = _ASCII_MASKS[point]
            count += current * _THREE & ~inside
            at += _ONE
            hashed = hashed * uint64(9) + code & inside
            start = start if inside else at
            current = inside & _ONE
            continue
        width = _ONE
        if point >= 0xE0 and point < 0xF0 and at + _TWO < stop:
            point = (point & uint64(0xF)) << uint64(12) | _six(data[at + _ONE]) << uint64(6) | _six(data[at + _TWO])
            width = _THREE
        elif point >= 0xC0:
            width = _TWO if point < 0xE0 else uint64(4)
            point &= uint64(0x7F) >> width
            for following in range(at + _ONE, min(at + width, stop)):
                point = point << uint64(6) | _six(data[following])
        kind = uint64(classes[point])
        if kind == MARK:
            kind = current
        elif kind != current or kind == IDEOGRAPH:
            count += _THREE * uint64(current != SEPARATOR)
            start, hashed = at, uint64(0)
        at += width
        if kind == SEPARATOR:
            start = at
        else:
            hashed = hashed * uint64(9) + (_ASCII_CODES[point] if point < 0x80 else _scramble(point))
        current = kind
    words[count], words[count + _ONE], words[count + _TWO] = hashed, start, stop
    return count // _THREE + uint64(current != SEPARATOR)


@njit(inline="always")
def _is_ascii(line: np.ndarray) -> bool:
    bits = 0
    for at in range(len(line)):
        bits |= line[at]
    return bits < 0x80


@njit(inline="always")
def _split_ascii_row(data: np.ndarray, blocks: np.ndarray, first: int, stop: int, words: np.ndarray) -> int:
    """As `_split_row`, but faster, as it hashes 8 bytes at a time. A word need not get the same hash from both.

    `blocks[at]` is the 8 bytes from `at` on. They must reach 8 bytes past `stop`.
    """
    # Starts and ends alternate. They are noted in the last two thirds of `words`, ahead of where it is filled.
    edges = words[len(words) // 3 :]
    count, inside = uint64(0), uint64(0)
    for at in range(first, stop):
        edges[count] = at
        is_letter = _ASCII_MASKS[data[at]] & _ONE
        count += is_letter ^ inside
        inside = is_letter
    edges[count] = stop
    found = count + inside >> _ONE
    for index in range(found):
        start, end = edges[index * _TWO], edges[index * _TWO + _ONE]
        length = end - start
        hashed = _scramble((blocks[start] | _LOWER_CASE) & _FIRST_BYTES[min(length, _SIXTEEN)])
        hashed ^= (blocks[start + _EIGHT] | _LOWER_CASE) & _NEXT_BYTES[min(length, _SIXTEEN)]
        for at in range(start + _SIXTEEN, end):
            hashed = _scramble(hashed) ^ _ASCII_CODES[data[at]]
        words[index * _THREE], words[index * _THREE + _ONE], words[index * _THREE + _TWO] = hashed, start, end
    return found


@compiled
def number_words(
    data: np.ndarray,
    blocks: np.ndarray,
    offsets: np.ndarray,
    classes: np.ndarray,
    scratch: np.ndarray,
    slots: np.ndarray,
    known: np.ndarray,
    count: int,
    spans: np.ndarray,
    ids: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int]:
    """Split rows into words and write each word's position in `known` to `ids`, and each row's end there to `rows`.

    A new word is appended to `known`, and its (start, end) to `spans`. Stops at the row that finds `known` full.
    Returns the number of rows done and of words known.
    """
    for row in range(len(offsets) - 1):
        start, stop = uint64(offsets[row]), uint64(offsets[row + 1])
        if offsets[row + 1] + 8 <= len(blocks) and _is_ascii(data[start:stop]):
            found = _split_ascii_row(data, blocks, start, stop, scratch)
        else:
            found = _split_row(data, start, stop, classes, scratch)
        first = uint64(rows[row])
        for index in range(found):
            key = scratch[index * _THREE]
            slot = _locate(key, slots, known)
            if not slots[slot]:
                if count == len(known):
                    return row, count
                known[count] = key
                spans[2 * count], spans[2 * count + 1] = scratch[index * _THREE + _ONE], scratch[index * _THREE + _TWO]
                count += 1
                slots[slot] = count
            ids[first + index] = slots[slot] - 1
        rows[row + 1] = first + found
    return len(offsets) - 1, count


@compiled
def hash_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, hashes: np.ndarray) -> None:
    for index in range(len(starts)):
        hashed = _ONE
        for at in range(starts[index], ends[index]):
            hashed = _scramble(hashed ^ uint64(data[at]))
        hashes[index] = hashed


@compiled
def number_keys(
    keys: np.ndarray, ids: np.ndarray, slots: np.ndarray, known: np.ndarray, count: int, grow: bool
) -> tuple[int, int]:
    """Write each key's position in `known[:count]` to `ids`. A new key is appended if `grow`, and gets -1 otherwise.

    Stops when `known` is full. Returns the number of keys done and of keys known.
    """
    for index in range(len(keys)):
        key = keys[index]
        slot = _locate(key, slots, known)
        if grow and not slots[slot]:
            if count == len(known):
                return index, count
            known[count] = key
            count += 1
            slots[slot] = count
        ids[index] = slots[slot] - 1
    return len(keys), count


@compiled
def find_in_source(
    source: np.ndarray, source_rows: np.ndarray, target: np.ndarray, target_rows: np.ndarray, found: np.ndarray
) -> None:
    """Mark each target token that its row's source holds. One source token answers for one target token."""
    longest = 1
    for row in range(len(target_rows) - 1):
        longest = max(longest, target_rows[row + 1] - target_rows[row])
    size = _table_size(longest)
    keys, counts = np.zeros(size, np.uint64), np.zeros(size, np.int64)  # 0 in a free slot, else 1 + times seen
    places = np.zeros(longest, np.uint64)
    for row in range(len(target_rows) - 1):
        first, length = target_rows[row], target_rows[row + 1] - target_rows[row]
        mask = uint64(_table_size(length) - 1)
        for index in range(length):
            slot = places[index] = _probe(target[first + index], keys, counts, mask)
            keys[slot], counts[slot] = target[first + index], 1
        for at in range(uint64(source_rows[row]), uint64(source_rows[row + 1])):
            slot = _probe(source[at], keys, counts, mask)
            counts[slot] += counts[slot] > 0
        for index in range(length):
            found[first + index] = counts[places[index]] > 1
            counts[places[index]] -= 1
        for index in range(length):
            counts[places[index]] = 0


@njit(inline="always")
def _table_size(length: int) -> int:
    size = 2048  # sparse, so that most source tokens meet a free slot at once
    while size < 4 * length:
        size *= 2
    return size


@njit(inline="always")
def _probe(key: int, keys: np.ndarray, counts: np.ndarray, mask: int) -> int:
    slot = _slot(key, mask)
    while min(uint64(counts[slot]), keys[slot] ^ key):  # taken by another key; one test, so that hits predict well
        slot = slot + _ONE & mask
    return slot


@compiled
def count_in_rows(ids: np.ndarray, rows: np.ndarray, tally: np.ndarray, counts: np.ndarray) -> None:
    """Write at the first place of an id in a row how often the row holds it, and 0 at its later places."""
    for row in range(len(rows) - 1):
        for index in range(rows[row], rows[row + 1]):
            tally[uint64(ids[index])] += 1
        for index in range(rows[row], rows[row + 1]):
            counts[index] = tally[uint64(ids[index])]
            tally[uint64(ids[index])] = 0


@compiled
def look_up(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """`values[ids]`, without numpy's widened copy of the ids."""
    result = np.empty(len(ids), np.uint64)
    for index in range(len(ids)):
        result[index] = values[uint64(ids[index])]
    return result
