"""`find_duplicates` and `deduplicate`: copies within the train split, and between it and the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.checks.copies import find_copies
from hf_selection.data.arguments import column_list
from hf_selection.data.columns import keep_rows, refuse_overwrite, row_ids, with_columns
from hf_selection.data.defaults import OVERLAP
from hf_selection.data.fields import require_columns, type_of
from hf_selection.data.keys import column_keys, combine
from hf_selection.data.labels import MISSING, encode_labels
from hf_selection.data.splits import like, splits_of, train_split
from hf_selection.data.steps import DuplicateSettings, DuplicateStep
from hf_selection.selection.reasons import Reasons
from hf_selection.text.arrays import Column, offsets_of

COPY = "a copy of an earlier row"
LEAK = "a copy of an evaluation row"


def find_duplicates[Data: (Dataset, DatasetDict)](
    dataset: Data, text: str | Sequence[str] = "text", *, label: str | None = None, threshold: float = OVERLAP
) -> Data:
    """Add `duplicate_group` and `leaked` to every split, and with labels `label_conflict`. No row is removed.

    A group is a row and the later rows that are copies of it, so a chain of small edits does not join unlike rows.
    Letter case, spacing, punctuation and markup do not count. A row without any text has no copies.

    Args:
        dataset: A `Dataset`, or a `DatasetDict`, whose splits besides "train" are those for evaluation.
        text: A column of texts or chats, or several, in each of which two rows must agree.
        label: The column whose values copies should share. By default "label", if there is one.
        threshold: Of the pairs of neighbouring words in either row, the fraction that both must have, from 0.5.
            At 1, only rows with the same words in the same order are copies.

    Returns:
        The same rows. `duplicate_group` is one number for a row and its copies, and null for a row without any.
        `leaked` says whether a copy lies on the other side of train and evaluation, and `label_conflict` whether the
        group has different labels.

    Raises:
        ValueError: A column is missing, holds no text, or would be replaced.

    Examples:
        >>> rows = Dataset.from_dict({"text": ["Where is my card?", "Lost my PIN", "where is my card"]})
        >>> find_duplicates(rows)["duplicate_group"][:]
        [0, None, 0]
    """
    found = Duplicates.of(dataset, settings_for(dataset, text, label, threshold))
    return like(dataset, found.marked(found.step()))


def deduplicate[Data: (Dataset, DatasetDict)](
    dataset: Data, text: str | Sequence[str] = "text", *, label: str | None = None, threshold: float = OVERLAP
) -> Data:
    """Remove from the train split the copies of earlier rows, and of rows in any other split. Those splits stay whole.

    Where copies differ in their labels, nothing tells which is right, so the first row with each label stays.

    Args:
        dataset, text, label, threshold: As for `find_duplicates`.

    Returns:
        The rows that stay, with the columns of `find_duplicates` as they were before the removal.

    Raises:
        ValueError: As for `find_duplicates`.
    """
    found = Duplicates.of(dataset, settings_for(dataset, text, label, threshold))
    reasons = found.reasons()
    splits = found.marked(replace(found.step(), call="deduplicate", removed=reasons.counts()))
    return like(dataset, splits | {"train": keep_rows(splits["train"], reasons.keep)})


def settings_for(
    data: Dataset | DatasetDict, text: str | Sequence[str], label: str | None, threshold: float
) -> DuplicateSettings:
    if not 0.5 <= threshold <= 1:
        raise ValueError(f"`threshold=` must be from 0.5 to 1, such as {OVERLAP}, not {threshold!r}.")
    usual = "label" if "label" in train_split(data).column_names else None
    return DuplicateSettings(text=column_list(text), label=label or usual, threshold=threshold)


@dataclass(frozen=True)
class Duplicates:
    """What was found, for the rows of all splits end to end. The train split comes first.

    Attributes:
        leaders: The first row of each row's group.
        labels: A number for each row's label, or `MISSING`.
    """

    splits: dict[str, Dataset]
    settings: DuplicateSettings
    leaders: np.ndarray
    leaked: np.ndarray
    labels: np.ndarray
    order: list[str]  # of the splits as they came

    @classmethod
    def of(cls, data: Dataset | DatasetDict, settings: DuplicateSettings, missing: Sequence[str] = ()) -> Duplicates:
        splits = {"train": train_split(data)} | splits_of(data)
        require_columns(splits["train"].data.schema, filter(None, [settings.label]))
        copies = find_copies(list(splits.values()), settings.text, settings.threshold)
        is_train = np.arange(len(copies.leaders)) < len(splits["train"])
        leaked = np.where(is_train, copies.touch(~is_train), copies.touch(is_train))
        labels = _label_numbers(list(splits.values()), settings.label, missing)
        return cls(splits, settings, copies.leaders, leaked, labels, list(splits_of(data)))

    @property
    def has_copies(self) -> np.ndarray:
        return np.bincount(self.leaders, minlength=1)[self.leaders] > 1

    @property
    def in_conflict(self) -> np.ndarray:
        rows = np.flatnonzero(self.has_copies & (self.labels != MISSING))
        one_label = np.full(len(self.leaders), MISSING)
        one_label[self.leaders[rows]] = self.labels[rows]
        dissenters = rows[self.labels[rows] != one_label[self.leaders[rows]]]
        return np.isin(self.leaders, self.leaders[dissenters])

    def in_split(self, values: np.ndarray, name: str) -> np.ndarray:
        starts = offsets_of([len(split) for split in self.splits.values()])
        number = list(self.splits).index(name)
        return values[starts[number] : starts[number + 1]]

    def reasons(self, among: np.ndarray | None = None) -> Reasons:
        """Why rows of the train split should go, of those where `among` is true."""
        leaders = self.in_split(self.leaders, "train")
        labels = self.in_split(self.labels, "train")
        among = np.ones(len(leaders), bool) if among is None else among
        reasons = Reasons(len(leaders))
        reasons.remove(among & self.in_split(self.leaked, "train"), LEAK)
        rows = np.flatnonzero(among & self.in_split(self.has_copies, "train"))
        _, firsts = np.unique(combine(leaders[rows].view(np.uint64), labels[rows].view(np.uint64)), return_index=True)
        is_copy = np.zeros(len(leaders), bool)
        is_copy[np.delete(rows, firsts)] = True
        has_labelled_copy = np.isin(leaders, leaders[rows[labels[rows] != MISSING]])
        reasons.remove(is_copy | (among & has_labelled_copy & (labels == MISSING)), COPY)
        return reasons

    def step(self) -> DuplicateStep:
        columns = ["duplicate_group", "leaked", *(["label_conflict"] if self.settings.label else [])]
        return DuplicateStep(call="find_duplicates", settings=self.settings, columns=columns)

    def marked(self, step: DuplicateStep) -> dict[str, Dataset]:
        """The splits with the columns."""
        has_copies = self.has_copies
        groups = np.cumsum(has_copies & (self.leaders == np.arange(len(has_copies))))[self.leaders] - 1
        in_conflict = self.in_conflict
        marked = {}
        for name in self.order:
            split = self.splits[name]
            refuse_overwrite(split, step.columns)
            values: list[Column] = [
                pa.array(self.in_split(groups, name), mask=~self.in_split(has_copies, name)),
                pa.array(self.in_split(self.leaked, name)),
                pa.array(self.in_split(in_conflict, name)),
            ]
            marked[name] = with_columns(split, dict(zip(step.columns, values)) | row_ids(split), step)
        return marked


def _label_numbers(splits: list[Dataset], label: str | None, missing: Sequence[str]) -> np.ndarray:
    numbers = [np.full(len(split), MISSING) for split in splits]
    places = [place for place, split in enumerate(splits) if label and type_of(split.data.schema, label) is not None]
    if label is not None:
        try:
            found = [labels.classes for labels in encode_labels([splits[place] for place in places], label, missing)]
        except ValueError:  # fractions or objects, which are no classes but can still be equal
            found = [(column_keys(splits[place], label) >> np.uint64(1)).astype(np.int64) for place in places]
        for place, values in zip(places, found):
            numbers[place] = values
    return np.concatenate(numbers)
