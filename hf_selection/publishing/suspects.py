"""What the report and the summary show of checked labels: the most doubtful, and which classes are confused."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from datasets import Dataset

from hf_selection.checks.tags import TagTargets, targets_of
from hf_selection.data import recipe
from hf_selection.data.defaults import SUSPECT
from hf_selection.data.fields import type_of
from hf_selection.data.labels import MISSING
from hf_selection.data.rows import Rows, read_numbers
from hf_selection.data.steps import CheckStep
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.quoting import clipped, quote
from hf_selection.publishing.thumbnails import thumbnails
from hf_selection.repair.targets import original_column

_TEXT, _NAME = 240, 60  # characters
_WORDS_AROUND = 8
_SURE = 0.9
_SHARE_TO_MENTION = 0.02  # as many labels of clean corpora reach that doubt


@dataclass(frozen=True)
class DoubtfulLabel:
    row: int
    error: float
    label: str
    suggestion: str
    text: str
    image: str | None

    def __str__(self) -> str:
        return f"row {self.row}: {self.label} → {self.suggestion} ({self.error:.2f})  {self.text}"


@dataclass(frozen=True)
class Confusion:
    label: str
    suggestion: str
    count: int


class CheckedLabels:
    """A split with the columns of `check_labels`, with its labels as they were checked."""

    def __init__(self, rows: Dataset, step: CheckStep) -> None:
        self._rows = rows
        self._settings = settings = step.settings
        steps = recipe.steps_of(rows)
        was_relabelled = any(original_column(settings.label) in one.columns for one in steps[steps.index(step) :])
        has_original = was_relabelled and original_column(settings.label) in rows.column_names
        label = original_column(settings.label) if has_original else settings.label
        suggested = rows.select_columns("suggested_label").rename_column("suggested_label", label)
        self._targets = targets_of([rows, suggested], settings.text, label, settings.missing_labels)
        self._given = self._targets.read(rows, label)
        self._suggested = self._targets.read(rows, "suggested_label")
        self._offsets = self._targets.offsets(rows)
        self.is_tags = isinstance(self._targets, TagTargets)
        self._errors = self._targets.errors(rows)
        self._is_suspect = (self._errors >= SUSPECT) & (self._suggested != self._given) & (self._suggested != MISSING)

    @classmethod
    def of(cls, rows: Dataset) -> CheckedLabels | None:
        step = recipe.maker_of(rows, "label_error")
        if not isinstance(step, CheckStep):
            return None
        needed = [*step.columns, *step.settings.text, step.settings.label]
        return cls(rows, step) if all(type_of(rows.data.schema, name) for name in needed) else None

    @property
    def count(self) -> int:
        """Of the labels, or the tags, for which another is likelier."""
        return int(self._is_suspect.sum())

    def worst(self, most: int) -> list[DoubtfulLabel]:
        items = np.flatnonzero(self._is_suspect)
        items = items[np.argsort(-self._errors[items], kind="stable")[:most]]
        rows = np.searchsorted(self._offsets, items, side="right") - 1
        texts = self._words_around(rows, items) if self.is_tags else quote(self._rows, self._settings.text, rows, _TEXT)
        return [
            DoubtfulLabel(int(row), float(self._errors[item]), *self._names(item), text, image)
            for row, item, text, image in zip(rows, items.tolist(), texts, thumbnails(self._rows, rows))
        ]

    def confusions(self, most: int) -> list[Confusion]:
        items = np.flatnonzero(self._is_suspect)
        changes = self._given[items] * len(self._targets.names) + self._suggested[items]
        examples = dict(zip(changes.tolist(), items.tolist()))
        commonest = Counter(changes.tolist()).most_common(most)
        return [Confusion(*self._names(examples[change]), count) for change, count in commonest]

    def _names(self, item: int) -> tuple[str, str]:
        names = self._targets.names
        return clipped(names[self._given[item]], _NAME), clipped(names[self._suggested[item]], _NAME)

    def _words_around(self, rows: np.ndarray, items: np.ndarray) -> list[str]:
        sentences = Rows.of(self._rows, self._settings.text).take(rows).column(0).to_pylist()
        texts = []
        for words, place in zip(sentences, items - self._offsets[rows]):
            words[place] = f"[{words[place]}]"
            around = words[max(0, place - _WORDS_AROUND) : place + _WORDS_AROUND + 1]
            texts.append(clipped(" ".join(map(str, around)), _TEXT))
        return texts


def doubt_of_evaluation(name: str, rows: Dataset) -> Finding | None:
    """If many labels of an evaluation split were checked and disputed."""
    if "label_error" not in rows.column_names or not isinstance(recipe.maker_of(rows, "label_error"), CheckStep):
        return None
    count = int(np.count_nonzero(read_numbers(rows, "label_error") >= _SURE))
    if count <= _SHARE_TO_MENTION * len(rows):
        return None
    summary = (
        f"{count:,} of the {len(rows):,} labels of {name} are in doubt, by what train teaches. Either they or the "
        "labels of train are wrong, so read those with the highest `label_error` before you trust a score on them."
    )
    return Finding("doubtful_evaluation", count, summary)
