"""A train split of labelled texts, as `track` and the command `prune` take it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.columns import keep_rows, row_ids, with_columns, with_part
from hf_selection.data.fields import require_text
from hf_selection.data.labels import Labels, labels_of, require_single_labels
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.rows import read_column
from hf_selection.data.steps import TrackStep
from hf_selection.pipelines.sources import Loaded
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.support import rows_with_text

CLASS = "hf_selection_class"  # the column of class numbers that a model is trained on


@dataclass(frozen=True)
class Labelled:
    """The split, its own spellings of the columns, and which rows have something in them."""

    train: Dataset
    text: list[str]
    label: str
    labels: Labels
    has_text: np.ndarray

    @classmethod
    def of(cls, loaded: Loaded, text: Sequence[str], label: str, missing_labels: Sequence[object]) -> Labelled:
        """The train split of the loaded data.

        Raises:
            ValueError: A column is missing, or the labels are no classes to learn.
        """
        train = loaded.train
        text = [loaded.column(name, "text") for name in text]
        label = loaded.column(label, "label")
        require_text(train.data.schema, text)
        labels = labels_of(train, label, missing_labels)
        require_single_labels(labels, label, "For several, use ForgettingCallback in a Trainer of your own.")
        labelled = cls(train, text, label, labels, rows_with_text(train, text))
        labelled._check()
        return labelled

    @property
    def usable(self) -> np.ndarray:
        """Which rows have both a text and a label."""
        return self.has_text & self.labels.present

    @property
    def class_count(self) -> int:
        """Among the usable rows."""
        return int(np.count_nonzero(self.labels.take(self.usable).counts()))

    def _check(self) -> None:
        rows = int(self.usable.sum())
        if not rows:
            raise ValueError("No row has both a text and a label. Check `text=` and `label=`.")
        if not 2 <= self.class_count < max(3, rows):
            raise ValueError(
                f"Column {self.label!r} has {self.class_count} distinct values in {rows} rows, which are not classes "
                "to learn. Check `label=`."
            )

    def usable_rows(self) -> Dataset:
        return keep_rows(self.train, self.usable)

    def reasons(self) -> Reasons:
        """Why the other rows cannot be used."""
        reasons = Reasons(len(self.train))
        reasons.remove(~self.has_text, f"no {self.text[0]}")
        reasons.remove(~self.labels.present, f"no {self.label}")
        return reasons

    def all_rows(self, measured: Dataset) -> Dataset:
        """Every row, with the columns and steps that the usable ones have gained. For the rest, those are null."""
        rows = with_part(self.train, measured, self.usable)
        columns = row_ids(rows)
        if recipe.last_of(recipe.steps_since(self.train, measured), TrackStep):
            columns["times_seen"] = read_column(rows, "times_seen").fill_null(0)
        return with_columns(rows, columns)


def read_options(text: Sequence[str], label: str, encoding: str, columns: Sequence[str] | None) -> ReadOptions:
    return ReadOptions([*text, label], encoding, columns, named_by="`text=` and `label=`")


def check_text_columns(text: Sequence[str]) -> None:
    if len(text) > 2:
        raise ValueError("`text=` takes one column, or two for pairs.")
