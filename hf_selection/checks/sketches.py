"""The compiled loops that find near copies: MinHash sketches, candidates among them, and their true overlap."""

import numpy as np
from numba import uint32, uint64

from hf_selection.data.keys import mix
from hf_selection.text.compiled import compiled

HASHES = 64
CANDIDATES = 6
_NEIGHBOURS = 8  # of the earlier rows in a bucket, besides its first
MULTIPLIERS = np.random.default_rng(0).integers(0, 2**32, HASHES, dtype=np.uint32) | np.uint32(1)


@compiled
def shingles_of(tokens: np.ndarray, offsets: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """A hash of each two neighbouring tokens. A row's start and end count as tokens, so it has one more of these."""
    shingles = np.empty(len(tokens) + len(salts), np.uint64)
    for row in range(len(salts)):
        previous = uint64(0)
        for place in range(offsets[row], offsets[row + 1] + 1):
            token = tokens[place] if place < offsets[row + 1] else uint64(0)
            shingles[place + row] = mix(previous * uint64(3) + salts[row], token)
            previous = token
    return shingles


@compiled
def lower_minima(shingles: np.ndarray, offsets: np.ndarray, multipliers: np.ndarray, minima: np.ndarray) -> None:
    """Let each row's shingles lower its least value by each hash function."""
    for row in range(len(minima)):
        least = minima[row]
        for shingle in shingles[offsets[row] : offsets[row + 1]]:
            value = uint32(shingle)
            for one in range(len(multipliers)):
                least[one] = min(least[one], uint32(value * multipliers[one]))


@compiled
def add_candidates(
    buckets: np.ndarray, sketches: np.ndarray, fewest: int, enough: int, candidates: np.ndarray, merits: np.ndarray
) -> None:
    """Offer each row some earlier rows of its bucket. It keeps the most alike, and of equals the earliest.

    Args:
        fewest: The equal values that two sketches must have.
        enough: Those beyond which more is no better.
    """
    count = len(buckets)
    firsts = np.full(count, -1, np.int32)
    lasts = np.full(count, -1, np.int32)
    earlier = np.empty(count, np.int32)
    for row in range(count):
        bucket = buckets[row]
        earlier[row] = lasts[bucket]
        lasts[bucket] = row
        if firsts[bucket] < 0:
            firsts[bucket] = row
            continue
        other = firsts[bucket]
        following = earlier[row]
        for _ in range(1 + _NEIGHBOURS):
            equal = 0
            for one in range(sketches.shape[1]):
                equal += sketches[row, one] == sketches[other, one]
            if equal >= fewest and other not in candidates[row]:
                merit = min(equal, enough) * count + count - other
                worst = merits[row].argmin()
                if merit > merits[row, worst]:
                    candidates[row, worst] = other
                    merits[row, worst] = merit
            if following == firsts[bucket]:
                break
            other = following
            following = earlier[other]


@compiled
def overlaps(ids: np.ndarray, offsets: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The Jaccard similarity of the sets of ids in each two rows."""
    in_first = np.full(len(ids), -1)
    in_second = np.full(len(ids), -1)
    result = np.empty(len(firsts))
    for pair in range(len(firsts)):
        shared = either = 0
        for one in ids[offsets[firsts[pair]] : offsets[firsts[pair] + 1]]:
            either += in_first[one] != pair
            in_first[one] = pair
        for one in ids[offsets[seconds[pair]] : offsets[seconds[pair] + 1]]:
            if in_second[one] != pair:
                in_second[one] = pair
                shared += in_first[one] == pair
                either += in_first[one] != pair
        result[pair] = shared / either
    return result


@compiled
def leaders_of(count: int, laters: np.ndarray, earliers: np.ndarray) -> np.ndarray:
    """Each row follows the first leader that it is a copy of, or leads. The pairs are sorted by the later row."""
    leaders = np.arange(count)
    for pair in range(len(laters)):
        later = laters[pair]
        earlier = earliers[pair]
        if leaders[later] == later and leaders[earlier] == earlier:
            leaders[later] = earlier
    return leaders
