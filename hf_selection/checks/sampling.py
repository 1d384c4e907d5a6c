"""Which rows a person should look at next, and what the rows that were drawn at random say of all the others."""

import numpy as np

from hf_selection.data.keys import combine
from hf_selection.data.rows import inverse
from hf_selection.data.steps import Share

RANDOM_EVERY = 4
FEWEST_FOR_ESTIMATE = 10
_LEAST_ANSWERED = 0.8  # of the start of the random order, as a person may skip some rows
_Z = 1.96


class Draws:
    """Two random numbers for each row. They follow from its content, so a review can go on after a shuffle."""

    def __init__(self, keys: np.ndarray, seed: int) -> None:
        self.random_order = np.argsort(_uniform(keys, 2 * seed), kind="stable")
        self._gumbel = -np.log(-np.log(_uniform(keys, 2 * seed + 1)))

    def review_order(self, worth: np.ndarray, is_open: np.ndarray, done: int, most: int | None = None) -> np.ndarray:
        """The open rows, the next one first.

        Three in four are drawn in proportion to their worth, so that they are doubtful but not all of one kind.
        The fourth is the next of the random order.

        Args:
            done: How many rows have been looked at.
            most: How many are needed.
        """
        rows = np.flatnonzero(is_open)
        keys = -np.log(worth[rows] + 1e-12) - self._gumbel[rows]
        best = np.arange(len(rows)) if most is None or most >= len(rows) else np.argpartition(keys, most)[:most]
        doubtful = rows[best[np.argsort(keys[best], kind="stable")]]
        at_random = self.random_order[is_open[self.random_order]][:most]

        turns = np.arange(2 * len(doubtful))
        is_random = (turns + done) % RANDOM_EVERY == RANDOM_EVERY - 1
        slots = np.full(len(turns), -1)
        slots[np.flatnonzero(~is_random)[: len(doubtful)]] = doubtful[: np.count_nonzero(~is_random)]
        slots[np.flatnonzero(is_random)] = at_random[: np.count_nonzero(is_random)]
        slots = np.append(slots[slots >= 0], doubtful)
        _, firsts = np.unique(slots, return_index=True)
        return slots[np.sort(firsts)][:most]

    def priorities(self, worth: np.ndarray, is_open: np.ndarray, done: int) -> np.ndarray:
        """From 1 for the next row down toward 0, which is that of the rows that are not open."""
        order = self.review_order(worth, is_open, done)
        priorities = np.zeros(len(worth))
        priorities[order] = 1 - np.arange(len(order)) / len(order)
        return priorities

    def random_sample(self, among: np.ndarray, is_verified: np.ndarray) -> np.ndarray:
        """The verified rows in the start of the random order, up to where a person stopped following it."""
        order = self.random_order[among[self.random_order]]
        answered = is_verified[order]
        is_followed = np.cumsum(answered) >= _LEAST_ANSWERED * np.arange(1, len(order) + 1)
        length = np.flatnonzero(is_followed & answered).max(initial=-1) + 1
        return order[:length][answered[:length]]


def distinct_keys(keys: np.ndarray) -> np.ndarray:
    """The keys, changed so that the second row with a key differs from the first, and so on."""
    order = np.argsort(keys, kind="stable")
    earlier_copies = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return combine(keys, earlier_copies[inverse(order)].astype(np.uint64))


def share_of(hits: np.ndarray, less: float = 0.0) -> Share:
    """The share of hits in a random sample, with Wilson's 95% interval.

    Args:
        less: A share that is known exactly, to take away.
    """
    count = len(hits)
    share = hits.mean()
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    radius = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    return Share(*(round(max(0.0, float(value - less)), 4) for value in (share, centre - radius, centre + radius)))


def _uniform(keys: np.ndarray, salt: int) -> np.ndarray:
    mixed = combine(keys, np.full(len(keys), salt, np.uint64))
    return ((mixed >> np.uint64(12)) + 0.5) / 2.0**52
