"""What the report shows of a dataset. Each view is empty where the columns do not allow it, and small at any size."""

import contextlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from datasets import Dataset

from hf_selection.data import defaults, recipe
from hf_selection.data.fields import type_of
from hf_selection.data.labels import Labels, encode_labels
from hf_selection.data.rows import Rows, is_number, read_numbers
from hf_selection.data.steps import GenerateStep, ScoreStep, SelectStep
from hf_selection.publishing.accounting import Accounting, Fate, generated_rows
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.manifest import SCORES
from hf_selection.publishing.quoting import clipped, has_text_column, quote
from hf_selection.publishing.suspects import CheckedLabels
from hf_selection.publishing.thumbnails import thumbnails
from hf_selection.scores.pairs import scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.dynamics import lowest_margins, suspects
from hf_selection.text.spans import MarkedText, with_unsupported_marked
from hf_selection.text.tokenizer import Tokenizer

_ROWS = 15
_POINTS = 2000
_CLASSES = 200
_MOST_BARS = 30
_SHORT, _LONG = 120, 900  # characters
_PAIR_SCORES = ("rouge_recall", "entailment", "similarity", "source_gain")
_KINDS_OF_SCORE = {"RougeRecall": "rouge_recall", "Tfidf": "tfidf"}  # these may have a column of another name


@dataclass(frozen=True)
class Bar:
    """Of a histogram."""

    start: float
    end: float
    rows: int


@dataclass(frozen=True)
class Distribution:
    name: str
    meaning: str
    cuts: list[float]
    at_least: list[int]  # the rows that reach each cut
    start: int  # the cut that the slider starts at
    total: int

    def bars(self) -> list[Bar]:
        cuts_a_bar = 1 if len(self.cuts) < _MOST_BARS else 4
        starts = np.array(self.cuts[::cuts_a_bar])
        last_width = np.diff(starts).max() if len(starts) > 1 else 1
        ends = np.append(starts[1:], starts[-1] + last_width)
        counts = -np.diff(self.at_least[::cuts_a_bar], append=0)
        return list(map(Bar, starts.tolist(), ends.tolist(), counts.tolist()))


@dataclass(frozen=True)
class ClassShare:
    name: str
    before: int
    after: int


@dataclass(frozen=True)
class Suspect:
    row: int
    margin: float
    label: str
    text: str
    image: str | None


@dataclass(frozen=True)
class WeakPair:
    source: str
    target: MarkedText
    score: float
    fate: str


@dataclass(frozen=True)
class RegeneratedPair:
    source: str
    original: MarkedText
    target: MarkedText


class Views:
    """Of the result, and where they have the columns, of the rows before selection."""

    def __init__(self, result: Dataset, accounting: Accounting | None, columns: QuotedColumns) -> None:
        self._result = result
        self._full = result if accounting is None else accounting.full
        self._accounting = accounting
        self._steps = recipe.steps_of(result)
        self.columns = columns.completed(self._full, self._steps)
        self.rows_before = len(self._full)
        self.rows_after = len(result)

    def distributions(self) -> list[Distribution]:
        found = []
        for name, meaning in self._meanings().items():
            holder = self._holder(name)
            if holder is None:
                continue
            values = read_numbers(holder, name)
            values = np.sort(values[np.isfinite(values)])
            if not len(values):
                continue
            threshold = self._threshold(name)
            cuts = _cuts(name, values, threshold)
            at_least = len(values) - np.searchsorted(values, cuts.astype(values.dtype))
            start = 0 if threshold is None else int(np.searchsorted(cuts, threshold))
            found.append(Distribution(name, meaning, cuts.tolist(), at_least.tolist(), start, len(holder)))
        return found

    def data_map(self) -> dict[str, np.ndarray | list[str]] | None:
        """A sample of the rows, column by column: confidence, variability, text, label, and what became of each."""
        holder = self._holder("confidence", "variability")
        if holder is None:
            return None
        confidence = read_numbers(holder, "confidence")
        rows = _sample(np.flatnonzero(~np.isnan(confidence)), _POINTS)
        if not len(rows):
            return None
        return {
            "confidence": confidence[rows],
            "variability": read_numbers(holder, "variability")[rows],
            "fate": self._fates(holder, rows),
            "text": quote(holder, self.columns.text or [], rows, _SHORT),
            "label": self._label_names(holder, rows),
        }

    def class_shares(self) -> list[ClassShare]:
        """The largest classes, with their rows before and after."""
        before = self._labels_of(self._full)
        after = self._labels_of(self._result)
        if before is None or after is None:
            return []
        names = [*before.names, "(none)"]
        counts_before = np.append(before.counts(), np.count_nonzero(~before.present))
        counts_after = np.append(after.counts(), np.count_nonzero(~after.present))
        largest = np.argsort(-counts_before, kind="stable")[: min(_CLASSES, np.count_nonzero(counts_before))]
        return [ClassShare(clipped(names[one], _SHORT // 2), counts_before[one], counts_after[one]) for one in largest]

    def suspect_labels(self) -> tuple[int, list[Suspect]]:
        """How many rows are suspect, and those with the lowest margins."""
        holder = self._holder("margin", "confidence")
        labels = None if holder is None else self._labels_of(holder)
        if holder is None or labels is None:
            return 0, []
        return suspect_rows(holder, labels, self.columns.text or [], _ROWS)

    def checked_labels(self) -> CheckedLabels | None:
        return CheckedLabels.of(self._full) or CheckedLabels.of(self._result)

    def weak_pairs(self) -> dict[str, list[WeakPair]]:
        name = next((name for name in _PAIR_SCORES if self._holder(name) is not None), _PAIR_SCORES[0])
        holder = self._holder(name)
        if holder is None or not self._has_pair(holder):
            return {}
        scores = read_numbers(holder, name)
        threshold = self._threshold(name) or (defaults.THRESHOLD if name == "rouge_recall" else 0.5)
        order = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        edge = int(np.searchsorted(scores[order], threshold))
        groups = {
            "The lowest scores": order[:_ROWS],
            f"Either side of {threshold:g}": order[max(0, edge - _ROWS // 2) : edge + _ROWS // 2],
        }
        views = {}
        for title, rows in groups.items():
            parts = self._sources(holder, rows), self._targets(holder, rows), scores[rows], self._fates(holder, rows)
            views[title] = [WeakPair(*pair) for pair in zip(*parts)]
        return {title: pairs for title, pairs in views.items() if pairs}

    def regenerated(self) -> list[RegeneratedPair]:
        result = self._result
        if not self._has_pair(result) or not has_text_column(result, f"original_{self._pair[1]}"):
            return []
        rows = _sample(np.flatnonzero(generated_rows(result)), _ROWS)
        originals = self._targets(result, rows, f"original_{self._pair[1]}")
        return [
            RegeneratedPair(*pair) for pair in zip(self._sources(result, rows), originals, self._targets(result, rows))
        ]

    @property
    def _pair(self) -> tuple[str, str]:
        assert self.columns.pair is not None
        return self.columns.pair

    def _has_pair(self, dataset: Dataset) -> bool:
        return self.columns.pair is not None and all(has_text_column(dataset, name) for name in self._pair)

    def _sources(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        return quote(dataset, [self._pair[0]], rows, _LONG)

    def _targets(self, dataset: Dataset, rows: np.ndarray, column: str | None = None) -> list[MarkedText]:
        sources = self._tokenizer(Rows.of(dataset, [self._pair[0]]).take(rows).column(0))
        targets = quote(dataset, [column or self._pair[1]], rows, _LONG // 3)
        source_tokens = np.split(sources.values, sources.offsets[1:-1])
        return [with_unsupported_marked(*pair, self._tokenizer) for pair in zip(targets, source_tokens)]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """That of the recall. Where the user's own is not at hand, ours is near enough to point."""
        if recipe.maker_of(self._result, "rouge_recall") is not None:
            with contextlib.suppress(ValueError):
                scorer = scorer_behind(self._result, "rouge_recall", self._pair)
                if isinstance(scorer, RougeRecall):
                    return scorer.tokenizer
        return Tokenizer()

    def _meanings(self) -> dict[str, str]:
        meanings = dict(SCORES)
        for step in self._steps:
            if isinstance(step, ScoreStep) and step.algorithm is None:
                meanings |= dict.fromkeys(step.columns, f"From the scorer {step.call}.")
            elif step.call in _KINDS_OF_SCORE:
                meanings[step.columns[0]] = SCORES[_KINDS_OF_SCORE[step.call]]
        return meanings

    def _holder(self, *names: str) -> Dataset | None:
        """All rows if they have these numeric columns, else the result if it does."""
        for dataset in (self._full, self._result):
            kinds = [type_of(dataset.data.schema, name) for name in names]
            if all(kind is not None and is_number(kind) for kind in kinds):
                return dataset
        return None

    def _threshold(self, name: str) -> float | None:
        cuts = [step.settings for step in self._steps if isinstance(step, SelectStep | GenerateStep)]
        return next((cut.threshold for cut in reversed(cuts) if cut.by == name), None)

    @cached_property
    def _labels(self) -> list[Labels]:
        """Those before and after, or none where there are no classes."""
        if self.columns.label is not None and len(self._result):
            with contextlib.suppress(ValueError):  # the result lacks the column, or it holds fractions
                return encode_labels([self._full, self._result], self.columns.label)
        return []

    def _labels_of(self, dataset: Dataset) -> Labels | None:
        return self._labels[dataset is not self._full] if self._labels else None

    def _label_names(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        labels = self._labels_of(dataset)
        return [clipped(labels.name_of(row), _SHORT // 2) if labels else "" for row in rows]

    def _fates(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        if self._accounting is not None and dataset is self._full:
            fates = self._accounting.fates[rows]
        else:
            fates = np.where(generated_rows(dataset)[rows], Fate.REGENERATED, Fate.KEPT)
        return [Fate(fate).name.lower() for fate in fates]


def suspect_rows(dataset: Dataset, labels: Labels, text: list[str], most: int) -> tuple[int, list[Suspect]]:
    """How many rows have a suspect label, and the rows that most deserve a check."""
    suspect = suspects(dataset, labels.classes)
    rows = lowest_margins(dataset, suspect, most)
    margins = read_numbers(dataset, "margin")[rows]
    names = [clipped(labels.name_of(row), _SHORT // 2) for row in rows]
    texts = quote(dataset, text, rows, 2 * _SHORT)
    lines = zip(rows.tolist(), margins.tolist(), names, texts, thumbnails(dataset, rows))
    return int(suspect.sum()), [Suspect(*line) for line in lines]


def _cuts(name: str, ascending: np.ndarray, threshold: float | None) -> np.ndarray:
    lowest = ascending[0]
    highest = ascending[-1]
    if name == "forgetting_events":
        cuts = np.arange(min(highest, 100) + 1)
    elif lowest >= 0 and 0.5 <= highest <= 1:
        cuts = np.arange(101) / 100
    else:
        cuts = np.unique(np.linspace(lowest, highest, 101))
    return cuts if threshold is None else np.union1d(cuts, [threshold])


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
