"""Lists of tags. A word's class is its kind of entity; the tags that mark where entities start follow from those."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from datasets.features.features import FeatureType

from hf_selection.checks.targets import ClassTargets
from hf_selection.data.fields import type_of
from hf_selection.data.labels import MISSING
from hf_selection.data.rows import Rows, read_column
from hf_selection.text.arrays import Column, is_list, is_text, offsets_of

_PREFIXED = re.compile(r"([BIESLU])-(.+)")
_NO_TAG = -100  # as for a position that takes no loss


def holds_tags(split: Dataset, text: Sequence[str], label: str) -> bool:
    """Whether the text is a list of words, and the label a list that is most often as long."""
    kinds = [type_of(split.data.schema, name) for name in [*text, label]]
    if len(text) != 1 or not all(kind is not None and is_list(kind) for kind in kinds) or not is_text(kinds[0]):
        return False
    words, tags = (Rows.of(split, [name]).list_lengths() for name in (text[0], label))
    return bool(np.count_nonzero(words == tags) >= np.count_nonzero(tags) / 2)


class _Tags(ClassTargets):
    """Each whole tag, such as "B-PER", as a class."""

    def _values_and_feature(self, split: Dataset, name: str) -> tuple[Column, FeatureType | None]:
        column = read_column(split, name)
        values = pc.list_flatten(column) if is_list(column.type) else column.slice(0, 0)
        return values, getattr(split.features.get(name), "feature", None)


class TagTargets:
    """A tag for each word, in the data's own scheme: BIO, IOB1, BIOES, BILOU, or plain tags such as parts of speech.

    Attributes:
        names: Of the kinds of entity, with "O" among them.
    """

    def __init__(self, splits: Sequence[Dataset], text: str, label: str, missing: Collection[object] = ()) -> None:
        self.label = label
        self._text = text
        self._tags = _Tags(splits, label, [*missing, _NO_TAG])
        self.tag_names = self._tags.names
        parts = [_PREFIXED.fullmatch(name) for name in self.tag_names]
        kinds = [match[2] if match else name for match, name in zip(parts, self.tag_names)]
        self.names = list(dict.fromkeys(kinds))
        # These are by tag, with a last entry for `MISSING`.
        self._kinds = np.array([*map(self.names.index, kinds), MISSING])
        self._prefixes = np.array([*(match[1] if match else "" for match in parts), ""])
        tags = self.tags(splits[0], label)
        first_prefixes = self._prefixes[tags[self._opens_a_run(splits[0], self._kinds[tags])]]
        self._is_iob1 = np.count_nonzero(first_prefixes == "I") > np.count_nonzero(first_prefixes != "") / 2

    def offsets(self, split: Dataset) -> np.ndarray:
        return offsets_of(Rows.of(split, [self._text]).list_lengths())

    def read(self, split: Dataset, name: str) -> np.ndarray:
        return self.classes_of(self.tags(split, name))

    def classes_of(self, tags: np.ndarray) -> np.ndarray:
        return self._kinds[tags]

    def tags(self, split: Dataset, name: str) -> np.ndarray:
        """Each word's whole tag by a column, or `MISSING` in a row that has no list there.

        Raises:
            ValueError: A row has more or fewer tags than words.
        """
        words = np.diff(self.offsets(split))
        counts = Rows.of(split, [name]).list_lengths()
        for row in np.flatnonzero((counts != words) & (counts > 0))[:1]:
            raise ValueError(
                f"Row {row} has {words[row]} words in {self._text!r}, but {counts[row]} tags in {name!r}. "
                "Give one tag for each word."
            )
        tags = np.full(words.sum(), MISSING)
        tags[np.repeat(counts > 0, words)] = self._tags.read(split, name)
        return tags

    def errors(self, split: Dataset) -> np.ndarray:
        """Each word's `token_error`, or NaN."""
        has_list = Rows.of(split, ["token_error"]).list_lengths() > 0
        errors = np.full(self.offsets(split)[-1], np.nan)
        errors[np.repeat(has_list, np.diff(self.offsets(split)))] = pc.list_flatten(
            read_column(split, "token_error")
        ).to_numpy()
        return errors

    def valid_tags(self, split: Dataset, classes: np.ndarray, verified: str | None = None) -> np.ndarray:
        """The tags that say these classes. Two entities of a kind that touch stay two, and verdicts stay whole."""
        given = self.tags(split, self.label)
        classes = np.where(classes == MISSING, self._kinds[given], classes)
        is_kept = classes == self._kinds[given]
        was_start = np.isin(self._prefixes[given], list("BSU")) & is_kept & np.roll(is_kept, 1)
        opens = self._opens_a_run(split, classes)
        starts = opens | was_start
        ends = np.roll(starts, -1)
        if self._is_iob1:
            starts = starts & ~opens
        tags = self._tags_by_place()[classes, starts.astype(int), ends.astype(int)]
        verdicts = np.full(len(tags), MISSING) if verified is None else self.tags(split, verified)
        return np.select([verdicts != MISSING, given == MISSING], [verdicts, MISSING], tags)

    def write(self, split: Dataset, classes: np.ndarray, verified: str | None = None) -> Column:
        own = read_column(split, self.label).combine_chunks()
        counts = Rows.of(split, [self.label]).list_lengths()
        has_list = np.repeat(counts > 0, np.diff(self.offsets(split)))
        values = self._tags.write(split, self.valid_tags(split, classes, verified)[has_list]).combine_chunks()
        return pa.LargeListArray.from_arrays(offsets_of(counts), values, mask=own.is_null()).cast(own.type)

    def _opens_a_run(self, split: Dataset, classes: np.ndarray) -> np.ndarray:
        """Which words are the first of their row, or of another class than the word before."""
        return np.isin(np.arange(len(classes)), self.offsets(split)) | (classes != np.roll(classes, 1))

    def _tags_by_place(self) -> np.ndarray:
        """By class, whether the word starts an entity, and whether it ends one: the fittest tag that the data has."""
        preferred = {(0, 0): "IBELSU", (0, 1): "ELIBSU", (1, 0): "BISUEL", (1, 1): "SUBIEL"}
        table = np.full((len(self.names) + 1, 2, 2), MISSING)
        for place, prefixes in preferred.items():
            for prefix in ["", *reversed(prefixes)]:
                tags = np.flatnonzero(self._prefixes[:-1] == prefix)
                table[self._kinds[tags], *place] = tags
        return table


Targets = ClassTargets | TagTargets


def targets_of(splits: Sequence[Dataset], text: Sequence[str], label: str, missing: Collection[object]) -> Targets:
    """The labels of these splits, train first."""
    if holds_tags(splits[0], text, label):
        return TagTargets(splits, text[0], label, missing)
    return ClassTargets(splits, label, missing)
