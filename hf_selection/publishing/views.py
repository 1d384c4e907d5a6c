"""What the report shows of a dataset. Each view is empty where the columns do not allow it, and small at any size."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import regex
from datasets import ClassLabel, Dataset

from hf_selection.core import defaults, recipe
from hf_selection.core.rows import Rows, is_number, read_numbers
from hf_selection.publishing.manifest import SCORES, generated_rows, rows_that_stayed
from hf_selection.scores.recorded import scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.prune import suspects
from hf_selection.selection.quotas import classes_of
from hf_selection.text.arrays import as_text, is_text

_ROWS, _POINTS, _CLASSES = 15, 2000, 200
_SHORT, _LONG = 120, 900  # characters
_WORDS = regex.compile(r"(\p{Han}|[^\W\p{Han}_]+)")


@dataclass
class Distribution:
    name: str
    meaning: str
    cuts: list[float]
    at_least: list[int]  # the rows that reach each cut
    start: int  # the cut that the slider starts at
    total: int


class Views:
    def __init__(
        self,
        result: Dataset,
        full: Dataset,
        stayed: np.ndarray | None,
        *,
        text: list[str] | None,
        label: str | None,
        pair: tuple[str, str] | None,
    ) -> None:
        self.result, self.full = result, full
        self.stayed = rows_that_stayed(result, self.full) if stayed is None else stayed
        self.steps = recipe.steps_of(result)
        settings = {key: value for step in self.steps for key, value in step["settings"].items() if value is not None}
        schema = self.full.data.schema
        self.label = self._present(label or settings.get("label", "label"))
        pair = pair or (settings.get("source", "abstract"), settings.get("target", "title"))
        self.pair = pair if all(self._present(name) and is_text(schema.field(name).type) for name in pair) else None
        self.text = text or settings.get("text") or self._likely_text()

    def distributions(self) -> list[Distribution]:
        meanings = {
            step["columns"][0]: SCORES[kind]
            for step in self.steps
            for call, kind in (("RougeRecall", "rouge_recall"), ("Tfidf", "tfidf"))
            if step["call"] == call
        }
        found = []
        for name, meaning in (SCORES | meanings).items():
            if (holder := self._holder(name)) is None:
                continue
            values = np.sort(read_numbers(holder, name))
            values = values[np.isfinite(values)]
            if not len(values):
                continue
            if name == "forgetting_events":
                cuts = np.arange(min(values[-1], 100) + 1)
            elif values[0] >= 0 and 0.5 <= values[-1] <= 1:
                cuts = np.arange(101) / 100
            else:
                cuts = np.unique(np.linspace(values[0], values[-1], 101))
            threshold = self._threshold(name)
            cuts = cuts if threshold is None else np.union1d(cuts, [threshold])
            at_least = len(values) - np.searchsorted(values, cuts.astype(values.dtype))
            start = 0 if threshold is None else int(np.searchsorted(cuts, threshold))
            found.append(Distribution(name, meaning, cuts.tolist(), at_least.tolist(), start, len(holder)))
        return found

    def data_map(self) -> dict[str, Any] | None:
        """A sample of the rows: confidence, variability, text, and whether each stayed."""
        if (holder := self._holder("confidence", "variability")) is None:
            return None
        confidence, variability = read_numbers(holder, "confidence"), read_numbers(holder, "variability")
        rows = _sample(np.flatnonzero(~np.isnan(confidence)), _POINTS)
        if not len(rows):
            return None
        points = {"confidence": confidence[rows], "variability": variability[rows], "fate": self._fates(holder, rows)}
        return points | {"text": _texts(holder, self.text, rows, _SHORT), "label": self._labels(holder, rows)}

    def class_shares(self) -> list[tuple[str, int, int]]:
        """The largest classes: each one's name, and its rows before and after."""
        counts: list[dict[str, int]] = []
        for dataset in (self.full, self.result):
            if (classes := self._classes(dataset)) is None:
                return []
            _, rows, sizes = np.unique(classes, return_index=True, return_counts=True)
            largest = np.argsort(-sizes, kind="stable")[: _CLASSES * 10]
            counts.append(dict(zip(self._labels(dataset, rows[largest]), sizes[largest].tolist())))
        return [(name, count, counts[1].get(name, 0)) for name, count in counts[0].items()][:_CLASSES]

    def suspect_labels(self) -> tuple[int, list[dict[str, Any]]]:
        """How many rows are suspect, and those with the lowest margin."""
        if (holder := self._holder("margin", "confidence")) is None or (classes := self._classes(holder)) is None:
            return 0, []
        return suspect_rows(holder, classes, self.text, str(self.label), _ROWS)

    def weak_pairs(self) -> dict[str, list[dict[str, Any]]]:
        name = next((name for name in ("rouge_recall", "entailment") if self._holder(name) is not None), None)
        if name is None or self.pair is None or (holder := self._holder(name)) is None:
            return {}
        scores = read_numbers(holder, name)
        threshold = self._threshold(name) or (defaults.THRESHOLD if name == "rouge_recall" else 0.5)
        order = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        edge = int(np.searchsorted(scores[order], threshold))
        groups = {
            "The lowest scores": order[:_ROWS],
            f"Either side of {threshold:g}": order[max(0, edge - _ROWS // 2) : edge + _ROWS // 2],
        }
        return {
            title: [
                {**row, "score": scores[place], "fate": fate}
                for row, place, fate in zip(self._pairs(holder, rows, self.pair[1]), rows, self._fates(holder, rows))
            ]
            for title, rows in groups.items()
            if len(rows)
        }

    def regenerated(self) -> list[dict[str, Any]]:
        if self.pair is None or (original := f"original_{self.pair[1]}") not in self.result.column_names:
            return []
        rows = _sample(np.flatnonzero(generated_rows(self.result)), _ROWS)
        before, after = (self._pairs(self.result, rows, name) for name in (original, self.pair[1]))
        return [{**new, "before": old["target"]} for old, new in zip(before, after)]

    def _pairs(self, dataset: Dataset, rows: np.ndarray, target: str) -> list[dict[str, Any]]:
        """Each source, and its target as (text, whether unsupported) parts."""
        assert self.pair is not None
        scorer = RougeRecall()
        with contextlib.suppress(ValueError):  # the user's own tokenizer is not at hand; ours is near enough to point
            scorer = scorer_behind(dataset, "rouge_recall", self.pair)  # type: ignore[assignment]
        sources = scorer.tokenizer(Rows.of(dataset, [self.pair[0]]).take(rows).column(0))
        shown = zip(_texts(dataset, [self.pair[0]], rows, _LONG), _texts(dataset, [target], rows, _LONG // 3))
        pairs = []
        for place, (source, text) in enumerate(shown):
            parts = _WORDS.split(text)
            tokens = scorer.tokenizer(pa.array(parts))
            missing = tokens.sums(~np.isin(tokens.values, sources.take(np.array([place])).values)) > 0
            pairs.append({"source": source, "target": list(zip(parts, missing))})
        return pairs

    def _present(self, name: str) -> str | None:
        return name if name in self.full.column_names else None

    def _likely_text(self) -> list[str]:
        """The one or two string columns with the most text."""
        table = self.full.data.table
        names = [field.name for field in table.schema if is_text(field.type) and field.name != self.label]
        sizes = {name: table[name].nbytes for name in names}
        largest = sorted(sizes, key=lambda name: -sizes[name])[:2]
        return [name for name in sizes if name in largest and sizes[name] * 8 > sizes[largest[0]]]

    def _holder(self, *names: str) -> Dataset | None:
        """All rows if they have these numeric columns, else the result if it does."""
        for dataset in (self.full, self.result):
            if all(name in dataset.column_names and is_number(dataset.data.schema.field(name).type) for name in names):
                return dataset
        return None

    def _threshold(self, name: str) -> float | None:
        cuts = [step["settings"] for step in self.steps if step["settings"].get("by") == name]
        return cuts[-1].get("threshold") if cuts else None

    def _classes(self, dataset: Dataset) -> np.ndarray | None:
        if self.label in dataset.column_names and len(dataset):
            with contextlib.suppress(ValueError):  # the labels are fractions
                return classes_of(dataset, self.label)
        return None

    def _fates(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        if dataset is self.result:
            return np.where(generated_rows(dataset)[rows], "regenerated", "kept").tolist()
        if self.stayed is None:
            return ["not known"] * len(rows)
        places = np.maximum(np.cumsum(self.stayed)[rows] - 1, 0)
        regenerated = np.append(generated_rows(self.result), False)[places]
        return np.select([~self.stayed[rows], regenerated], ["removed", "regenerated"], "kept").tolist()

    def _labels(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        return _labels(dataset, str(self.label), rows) if self.label in dataset.column_names else [""] * len(rows)


def suspect_rows(
    dataset: Dataset, classes: np.ndarray, text: list[str], label: str, most: int
) -> tuple[int, list[dict[str, Any]]]:
    """How many rows have a suspect label; and the rows with the lowest margins, those first.

    In a small set, a wrong label is soon learned by heart. It then is no suspect, but its margin is still the lowest.
    """
    margin, suspect = read_numbers(dataset, "margin"), suspects(dataset, classes)
    rows = np.lexsort([margin, ~suspect])[: min(most, np.count_nonzero(~np.isnan(margin)))]
    cells = zip(rows.tolist(), margin[rows], _labels(dataset, label, rows), _texts(dataset, text, rows, 2 * _SHORT))
    return int(suspect.sum()), [dict(zip(("row", "margin", "label", "text"), line)) for line in cells]


def _labels(dataset: Dataset, label: str, rows: np.ndarray) -> list[str]:
    feature = dataset.features[label]
    names = dict(enumerate(feature.names)) if isinstance(feature, ClassLabel) else {}
    values = Rows.of(dataset, [label]).take(rows).column(0).to_pylist()
    return [_clipped(str(names.get(value, value) if names else value), _SHORT // 2) for value in values]


def _texts(dataset: Dataset, names: list[str], rows: np.ndarray, limit: int) -> list[str]:
    names = [name for name in names if name in dataset.column_names]
    if not names:
        return [f"row {row}" for row in rows]
    columns = [as_text(column).to_pylist() for column in Rows.of(dataset, names).take(rows).columns]
    return [" | ".join(_clipped(part, limit // len(parts)) for part in parts) for parts in zip(*columns)]


def _clipped(text: str, limit: int) -> str:
    """Cut by UTF-16 units, which is what a character costs in the page's JSON."""
    start = text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
    return text if start == text else start + "…"


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
