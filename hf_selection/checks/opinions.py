"""What other columns say of a row's label: those of a tracked run, and those of `find_duplicates`."""

from dataclasses import dataclass

import numpy as np
from datasets import Dataset
from scipy.special import expit

from hf_selection.data import recipe
from hf_selection.data.labels import MISSING
from hf_selection.data.rows import read_numbers

_TRACKED_WEIGHT = 0.25
_COPIES_WEIGHT = 0.5


@dataclass(frozen=True)
class Opinion:
    """For each row, a doubt of its label, or NaN, and the class that would be right instead, or `MISSING`.

    Attributes:
        weight: Its part in the mean with the views.
    """

    doubts: np.ndarray
    rivals: np.ndarray
    weight: float

    def take(self, rows: np.ndarray) -> Opinion:
        return Opinion(self.doubts[rows], self.rivals[rows], self.weight)

    def as_chances(self, given: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A chance for each class. What this does not say is taken from `others`."""
        rows = np.flatnonzero(~np.isnan(self.doubts) & (given != MISSING))
        places = np.arange(len(rows))
        instead = others[rows] + 1e-9
        has_rival = self.rivals[rows] != MISSING
        instead[has_rival] = 0
        instead[places[has_rival], self.rivals[rows][has_rival]] = 1
        instead[places, given[rows]] = 0
        chances = others.copy()
        chances[rows] = instead * (self.doubts[rows] / instead.sum(1))[:, None]
        chances[rows, given[rows]] = 1 - self.doubts[rows]
        return chances


def is_tracked(split: Dataset) -> bool:
    return all(_is_ours(split, name) for name in ("margin", "preferred_class"))


def opinions_of(split: Dataset, given: np.ndarray) -> list[Opinion]:
    opinions = []
    if is_tracked(split):
        opinions.append(_of_tracking(split, given))
    if _is_ours(split, "duplicate_group"):
        opinions.append(_of_copies(split, given))
    return opinions


def _is_ours(split: Dataset, name: str) -> bool:
    return name in split.column_names and recipe.maker_of(split, name) is not None


def _of_tracking(split: Dataset, given: np.ndarray) -> Opinion:
    """The Trainer numbered the classes in its own way. The rows whose label the model preferred tell which is which."""
    margins = read_numbers(split, "margin")
    numbers = np.nan_to_num(read_numbers(split, "preferred_class"), nan=MISSING).astype(np.int64)
    agreed = (margins > 0) & (numbers != MISSING) & (given != MISSING)
    pairs, counts = np.unique([numbers[agreed], given[agreed]], axis=1, return_counts=True)
    classes = np.full(numbers.max(initial=0) + 2, MISSING)
    for number, one in pairs.T[np.argsort(counts, kind="stable")]:
        classes[number] = one
    preferred = classes[numbers]
    is_of_another_label = (preferred != MISSING) & ((preferred == given) != (margins > 0))  # it was changed since
    doubts = np.where(is_of_another_label, np.nan, expit(-margins))
    return Opinion(doubts, np.where(preferred == given, MISSING, preferred), _TRACKED_WEIGHT)


def _of_copies(split: Dataset, given: np.ndarray) -> Opinion:
    """Where the copies of a row differ in their labels, the doubt is the share of them that have another."""
    groups = read_numbers(split, "duplicate_group")
    rows = np.flatnonzero(~np.isnan(groups) & (given != MISSING))
    _, of_row, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    votes = of_row * (given.max(initial=0) + 1) + given[rows]
    _, alike, counts = np.unique(votes, return_inverse=True, return_counts=True)
    dissent = 1 - counts[alike] / sizes[of_row]
    doubts = np.full(len(given), np.nan)
    doubts[rows[dissent > 0]] = dissent[dissent > 0]

    by_votes = np.lexsort([given[rows], -counts[alike], of_row])
    winners = given[rows][by_votes[np.cumsum(sizes) - sizes]]
    rivals = np.full(len(given), MISSING)
    rivals[rows] = winners[of_row]
    return Opinion(doubts, np.where(rivals == given, MISSING, rivals), _COPIES_WEIGHT)
