"""What became of each row of the full dataset, by the evidence of `data.identity`."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict

from hf_selection.data import recipe
from hf_selection.data.columns import ROW_ID, keep_rows
from hf_selection.data.fields import path_of
from hf_selection.data.identity import Pairing, anchors, stored_pairing
from hf_selection.data.keys import column_keys, combine
from hf_selection.data.rows import read_column
from hf_selection.data.splits import splits_of, train_split
from hf_selection.data.steps import GenerateStep, RelabelStep
from hf_selection.text.arrays import is_text


class Fate(enum.IntEnum):
    KEPT = 0
    REGENERATED = 1
    REMOVED = 2
    MOVED = 3  # to another split


@dataclass(frozen=True)
class Accounting:
    """The train split before selection, and each of its rows' `Fate`."""

    full: Dataset
    fates: np.ndarray

    @classmethod
    def of(cls, result: Dataset | DatasetDict, full: Dataset | DatasetDict) -> Accounting:
        """Find the result's rows among the full ones.

        Raises:
            ValueError: Nothing proves that the result's train rows are among the full ones, or which they are.
        """
        train = train_split(result)
        before = train_split(full)
        positions = _positions(train, before)
        if positions is None:
            raise ValueError(
                f"There is no telling which of the {len(before):,} rows of `full` the result's {len(train):,} are: "
                "no column that both have holds them all, and tells them apart. Pass the rows before selection as "
                "`full`, with the `row_id` that `score` adds if their texts were changed since. Or leave out `full`."
            )
        fates = np.full(len(before), Fate.REMOVED, np.int8)
        fates[positions] = np.where(generated_rows(train), Fate.REGENERATED, Fate.KEPT)
        earlier_splits = splits_of(full)
        for name, split in splits_of(result).items():
            was_apart = name == "train" or (
                name in earlier_splits and _positions(split, earlier_splits[name]) is not None
            )
            if not was_apart:
                _mark_moved(split, before, fates)
        return cls(before, fates)

    @classmethod
    def by_position(cls, full: Dataset, changed: Dataset, keep: np.ndarray) -> Accounting:
        """For a job that has all rows at hand, in one order before and after."""
        fates = np.select([~keep, generated_rows(changed)], [Fate.REMOVED, Fate.REGENERATED], Fate.KEPT)
        return cls(full, fates)

    @property
    def removed(self) -> np.ndarray:
        return self.fates == Fate.REMOVED

    def count(self, fate: Fate) -> int:
        return int(np.count_nonzero(self.fates == fate))


def generated_rows(dataset: Dataset) -> np.ndarray:
    """Which rows have a target that a model wrote. A user's own column `generated` says nothing of that."""
    none = np.zeros(len(dataset), bool)
    if "generated" not in dataset.column_names or dataset.data.schema.field("generated").type != "bool":
        return none
    generated = read_column(dataset, "generated").fill_null(False).to_numpy()
    if isinstance(recipe.maker_of(dataset, "generated"), GenerateStep):
        return generated
    # Parquet drops the recipe. What regeneration leaves then still shows: just these rows differ from their originals.
    for name, original in _originals(dataset).items():
        is_changed = column_keys(dataset, name) != column_keys(dataset, original)
        if is_text(dataset.data.schema.field(original).type) and np.array_equal(is_changed, generated):
            return generated
    return none


def relabelled_counts(dataset: Dataset) -> tuple[int, int]:
    """How many rows a model relabelled, and how many a person did."""
    step = recipe.maker_of(dataset, "relabelled")
    if not isinstance(step, RelabelStep) or "relabelled" not in dataset.column_names:
        return 0, 0
    changed = int(read_column(dataset, "relabelled").fill_null(False).to_numpy().sum())
    by_person = 0
    if "relabelled_by" in dataset.column_names:
        by_person = pc.equal(read_column(dataset, "relabelled_by"), "person").combine_chunks().true_count
    return changed - by_person, by_person


def _originals(dataset: Dataset) -> dict[str, str]:
    """For each column that was changed, the one that holds what it was."""
    pairs = {name.removeprefix("original_"): name for name in dataset.column_names if name.startswith("original_")}
    return {name: original for name, original in pairs.items() if path_of(dataset.data.schema, name)}


def _mark_moved(split: Dataset, before: Dataset, fates: np.ndarray) -> None:
    unclaimed = fates == Fate.REMOVED
    rest = keep_rows(before, unclaimed)
    best = max(_pairings(split, rest), key=lambda pairing: pairing.matches, default=None)
    if best is not None:
        fates[np.flatnonzero(unclaimed)[best.positions[best.positions >= 0]]] = Fate.MOVED


def _positions(part: Dataset, whole: Dataset) -> np.ndarray | None:
    """Where each row of `part` lies in `whole`, if they all do and that can be told."""
    if not len(part):
        return np.zeros(0, np.int64)
    for pairing in _pairings(part, whole):
        positions = pairing.locate(reuse=True)
        if (positions >= 0).all() and not _is_ambiguous(pairing, positions, whole):
            return positions
    return None


def _pairings(part: Dataset, whole: Dataset) -> Iterator[Pairing]:
    """The ways to pair the rows, the best evidence first."""
    present = set(part.column_names)
    in_whole = set(whole.column_names)
    originals = {name: original for name, original in _originals(part).items() if original not in in_whole}
    names = {name: name for name in whole.column_names if name in present}
    stored = stored_pairing(part, whole, names)
    if stored is not None:
        yield stored

    @cache
    def by(name: str, name_in_part: str) -> Pairing:
        return Pairing(column_keys(part, name_in_part), column_keys(whole, name))

    def by_other_columns() -> Iterator[Pairing]:
        yield from (by(name, name) for name in names if name != ROW_ID or is_descendant)
        yield from (by(name, original) for name, original in originals.items() if name in names)

    is_descendant = recipe.descends_from(recipe.steps_of(part), [step.id for step in recipe.steps_of(whole)])
    for name in anchors(whole, list(names), is_descendant=is_descendant):
        for name_in_part in dict.fromkeys([originals.get(name, name), name]):
            yield by(name, name_in_part).sharpened(by_other_columns())


def _is_ambiguous(pairing: Pairing, positions: np.ndarray, whole: Dataset) -> bool:
    """Whether it is open which of some rows stayed, and they differ in a column of the user's."""
    groups = pairing.groups
    if len(groups.sizes) == len(whole):
        return False
    stayed = np.bincount(groups.of_known[np.unique(positions)], minlength=len(groups.sizes))
    is_open = ((stayed > 0) & (stayed < groups.sizes))[groups.of_known]
    if not is_open.any():
        return False
    ours = {ROW_ID}.union(*(step.columns for step in recipe.steps_of(whole)))
    columns = (column_keys(whole, name) for name in whole.column_names if name not in ours)
    content = combine(np.zeros(len(whole), np.uint64), *columns)
    return bool((pairing.confused(content) & is_open).any())
