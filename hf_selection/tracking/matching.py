"""Which trained row each row of a dataset is. `data.identity` says how rows are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.columns import ROW_ID
from hf_selection.data.identity import Pairing, anchors, content_columns
from hf_selection.data.keys import column_keys, combine
from hf_selection.data.rows import is_number
from hf_selection.text.arrays import is_string
from hf_selection.tracking import preferences, raw_text
from hf_selection.tracking.signature import Signature, looks_like_id

BY_POSITION = "If you know that these are the same rows in the same order, pass `check_order=False`."
_FEWEST_PAIRS = 8  # to tell that ids were dealt out anew
_MOST_CLASS_COLUMNS = 20


def trained_positions(signature: Signature, dataset: Dataset) -> np.ndarray:
    """For each row, its position in the training set, or -1 for one that was not in it.

    Raises:
        ValueError: Nothing proves which row is which.
    """
    if signature.sampled is not None:
        signature.sampled.require_same_order(dataset, BY_POSITION)
        return np.arange(len(dataset))
    positions = _Matcher(signature, dataset).positions() if signature.keys else None
    if positions is not None:
        return positions
    cause = (
        "No column that both have, and no way of tokenizing its text, shows that it holds all the trained rows or only "
        "trained rows."
        if signature.keys
        else "Training read a dataset whose rows cannot be inspected, such as a torch dataset."
    )
    raise ValueError(
        f"There is no telling which of this dataset's {len(dataset):,} rows are the {signature.rows:,} that were "
        f"trained on. {cause} Pass `trainer.train_dataset`, or keep a column of texts or ids in it. {BY_POSITION}"
    )


@dataclass(frozen=True)
class _Anchor:
    pairing: Pairing
    is_model_input: bool  # rows with equal keys then were the same to the model


class _Matcher:
    def __init__(self, signature: Signature, dataset: Dataset) -> None:
        self.signature = signature
        self.dataset = dataset
        self.keys = cache(lambda name: column_keys(dataset, name))
        present = set(dataset.column_names)
        self.shared = [name for name in signature.keys if name in present]
        self.has_all_model_columns = set(signature.model_columns) <= present
        self.is_descendant = recipe.descends_from(recipe.steps_of(dataset), signature.step_ids)
        tokens = signature.tokens
        self.tokens = tokens if tokens is not None and tokens.vocabulary.is_usable else None

    def positions(self) -> np.ndarray | None:
        if self.has_all_model_columns and all(self._pairing(name).in_same_order for name in self.shared):
            return np.arange(len(self.dataset))
        for anchor in self._anchors():
            pairing = self._refined(anchor.pairing)
            positions = pairing.locate(reuse=True)
            one_holds_the_other = (positions >= 0).all() or pairing.matches == self.signature.rows
            if one_holds_the_other and self._is_unambiguous(pairing, anchor):
                return positions
        if self.tokens is not None and raw_text.is_in_trained_order(self.dataset, self.tokens):
            return np.arange(len(self.dataset))
        return self._by_model_columns()

    def _pairing(self, name: str) -> Pairing:
        return Pairing(self.keys(name), self.signature.keys[name])

    def _anchors(self) -> Iterator[_Anchor]:
        if preferences.KEY in self.signature.keys and (keys := preferences.preference_keys(self.dataset)) is not None:
            yield _Anchor(Pairing(keys, self.signature.keys[preferences.KEY]), True)
        content = content_columns(self.dataset, self.shared)
        has_text_to_match = self.tokens is not None and bool(raw_text.text_columns(self.dataset))
        for name in content:
            yield _Anchor(self._pairing(name), name in self.signature.model_columns)
        if self.tokens is not None:
            for keys in raw_text.tokenized_keys(self.dataset, self.tokens):
                yield _Anchor(Pairing(keys, self.tokens.keys), True)
        for name in anchors(self.dataset, self.shared, is_descendant=self.is_descendant):
            is_contradicted = has_text_to_match and name != ROW_ID
            if name not in content and not is_contradicted and self._is_id(name):
                yield _Anchor(self._pairing(name), False)

    def _is_id(self, name: str) -> bool:
        return name not in self.signature.model_columns and looks_like_id(self.dataset, name)

    def _refined(self, pairing: Pairing) -> Pairing:
        """With rows told apart by their ids, and copies also by their labels and whatever else both sides have."""
        for name in self.shared:
            is_own_id = self._is_id(name) and (name != ROW_ID or self.is_descendant)
            if is_own_id and not self._was_renumbered(pairing, name):
                pairing = pairing.joined(self._pairing(name))
        return pairing.sharpened(self._tie_breakers(pairing))

    def _was_renumbered(self, pairing: Pairing, name: str) -> bool:
        rows, trained = pairing.unambiguous()
        agrees = self.keys(name)[rows] == self.signature.keys[name][trained]
        return len(rows) >= _FEWEST_PAIRS and agrees.mean() < 0.5

    def _tie_breakers(self, pairing: Pairing) -> Iterator[Pairing]:
        yield from map(self._pairing, self.shared)
        rows, trained = pairing.unambiguous()
        scalars = [field.name for field in self.dataset.data.schema if is_number(field.type) or is_string(field.type)]
        for label in self.signature.model_columns:
            for name in scalars[:_MOST_CLASS_COLUMNS]:
                translated = _translated(self.keys(name), rows, self.signature.keys[label][trained])
                if translated is not None:
                    yield Pairing(translated, self.signature.keys[label])

    def _is_unambiguous(self, pairing: Pairing, anchor: _Anchor) -> bool:
        """Whether rows that share a key are alike anyway, or are few and have all the others in their old places."""
        groups = pairing.groups
        is_sought = np.isin(groups.of_known, groups.of_sought)
        confused = pairing.confused(self._trained_content) & is_sought
        if not anchor.is_model_input:
            reverse = Pairing(pairing.known, pairing.sought)
            confused = np.append(confused, reverse.confused(self._given_content) & (groups.of_sought >= 0))
        return not confused.any() or (pairing.in_same_order and confused.mean() < 0.5)

    @cached_property
    def _trained_content(self) -> np.ndarray:
        return combine(*(self.signature.keys[name] for name in self.signature.model_columns))

    @cached_property
    def _given_content(self) -> np.ndarray:
        names = content_columns(self.dataset, self.dataset.column_names)
        return combine(np.zeros(len(self.dataset), np.uint64), *map(self.keys, names))

    def _by_model_columns(self) -> np.ndarray | None:
        """With all that the model saw at hand, a row that matches none was not trained on."""
        if not self.has_all_model_columns:
            return None
        given = combine(*map(self.keys, self.signature.model_columns))
        positions = self._refined(Pairing(given, self._trained_content)).locate(reuse=True)
        return positions if (positions >= 0).any() else None


def _translated(keys: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """A column's keys as those of the trained labels, if at these rows each class has one value there and vice versa.

    That is how a column of class names relates to the numbers that were made of it.
    """
    pairs = np.unique(np.stack([keys[rows], labels]), axis=1)
    values, classes = pairs
    is_one_to_one = len(np.unique(values)) == len(np.unique(classes)) == len(values)
    if not is_one_to_one or not 1 < len(values) < len(rows):
        return None
    places = np.minimum(np.searchsorted(values, keys), len(values) - 1)
    return np.where(values[places] == keys, classes[places], keys)
