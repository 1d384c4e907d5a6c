"""A review in progress: which row comes next, what to show of it, and what a verdict changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from hf_selection.checks.assessment import Assessor
from hf_selection.checks.inspection import Inspection
from hf_selection.checks.tags import TagTargets
from hf_selection.data.arguments import quoted
from hf_selection.data.labels import MISSING
from hf_selection.data.matrices import unit
from hf_selection.data.rows import Rows
from hf_selection.publishing.quoting import quote
from hf_selection.publishing.thumbnails import thumbnails
from hf_selection.reviewing.log import Entry, Verdict, VerdictLog

_LONG, _SHORT = 6000, 300  # characters
_SIMILAR_SHOWN = 4
_MOST_SEARCHED = 100_000


@dataclass(frozen=True)
class Shown:
    """A row as a person sees it.

    Attributes:
        words: For tags.
        error: The chance that the label is wrong, or NaN.
    """

    key: str
    text: str
    words: list[str]
    image: str | None
    label: Verdict | None
    suggestion: Verdict | None
    error: float


class Session:
    """Verdicts are held by item, as numbers in `names`.

    Attributes:
        names: All that a verdict can say: the classes, or the whole tags.
        verdicts_of_other_rows: How many in the log are for rows that the data no longer has.
    """

    def __init__(self, inspection: Inspection, log: VerdictLog) -> None:
        self._assessor = Assessor(inspection, "train")
        self._split = split = self._assessor.split
        self._settings = inspection.settings
        self._targets = targets = inspection.targets
        self._log = log
        self.is_tags = isinstance(targets, TagTargets)
        self.names = targets.tag_names if isinstance(targets, TagTargets) else targets.names
        self._labels = self._read(targets.label)
        verified = self._settings.verified
        self._verdicts = self._read(verified) if verified else np.full(len(split.given), MISSING)
        self._is_skipped = np.zeros(len(split.rows), bool)
        self._rows_by_key = {self.key_of(row): row for row in range(len(split.rows))}
        self._history: list[int] = []
        entries = log.read()
        self.verdicts_of_other_rows = len({entry.row for entry in entries} - set(self._rows_by_key))
        self._apply([entry for entry in entries if entry.row in self._rows_by_key])

    def key_of(self, row: int) -> str:
        return f"row-{self._split.keys[row]:016x}"

    @property
    def verified(self) -> np.ndarray:
        """Which rows have a verdict."""
        return self._assessor.verified_rows(self._verdicts)

    @property
    def corrected(self) -> int:
        """The rows whose verdict is not their label."""
        is_corrected = (self._verdicts != MISSING) & (self._verdicts != self._labels)
        return int(np.count_nonzero(self._split.items.sums(is_corrected)))

    def next_rows(self, count: int) -> np.ndarray:
        is_seen = self.verified | self._is_skipped
        worth = self._assessor.worth(self._assessment)
        return self._split.draws.review_order(worth, self._split.has_content & ~is_seen, is_seen.sum(), count)

    def record(self, verdicts: Sequence[tuple[str, Verdict | None]]) -> None:
        """Save verdicts, each for the row with a key, and learn from them. None skips a row.

        Raises:
            ValueError: One is for no row or names no class. None is then saved.
        """
        entries = [Entry(key, "skip" if verdict is None else "verdict", verdict) for key, verdict in verdicts]
        for entry in entries:
            self._numbers(entry)
        self._log.add(entries)
        self._apply(entries)

    def undo(self) -> int | None:
        """Take back the last verdict or skip. Returns its row."""
        if not self._history:
            return None
        row = self._history[-1]
        entries = [Entry(self.key_of(row), "undo")]
        self._log.add(entries)
        self._apply(entries)
        return row

    def shown(self, rows: np.ndarray, characters: int = _LONG) -> list[Shown]:
        dataset = self._split.rows
        texts = quote(dataset, self._settings.text, rows, characters)
        words = Rows.of(dataset, self._settings.text).take(rows).column(0).to_pylist() if self.is_tags else None
        shown = []
        for number, (row, image) in enumerate(zip(rows, thumbnails(dataset, rows, 320))):
            items = self._items(row)
            label = self._named(self._labels[items])
            error = float(np.fmax.reduce(self._assessment.errors[items]))
            row_words = [str(word) for word in words[number]] if words else []
            suggestion = self._named(self._suggestions[items])
            shown.append(Shown(self.key_of(row), texts[number], row_words, image, label, suggestion, error))
        return shown

    def similar(self, row: int) -> list[Shown]:
        searched, vectors = self._searchable
        closeness = vectors @ self._row_vectors(np.array([row]))[0]
        closeness[searched == row] = -np.inf
        count = min(_SIMILAR_SHOWN, len(searched) - 1)
        nearest = np.argpartition(-closeness, count)[:count]
        return self.shown(searched[nearest[np.argsort(-closeness[nearest])]], _SHORT)

    def verdict_column(self) -> pa.Array:
        verdicts: list[Verdict | None] = [None] * len(self._split.rows)
        for row in np.flatnonzero(self.verified).tolist():
            verdicts[row] = self._named(self._verdicts[self._items(row)])
        return pa.array(verdicts, pa.list_(pa.string()) if self.is_tags else pa.string())

    def _read(self, column: str) -> np.ndarray:
        targets = self._targets
        rows = self._split.rows
        return targets.tags(rows, column) if isinstance(targets, TagTargets) else targets.read(rows, column)

    def _items(self, row: int) -> slice:
        return slice(*self._split.items.offsets[row : row + 2])

    def _named(self, numbers: np.ndarray) -> Verdict | None:
        if np.any(numbers == MISSING):
            return None
        return [self.names[number] for number in numbers] if self.is_tags else self.names[numbers[0]]

    @cached_property
    def _places(self) -> dict[str, int]:
        """Of each name, also in any letter case."""
        exact = {name: place for place, name in enumerate(self.names)}
        return {name.casefold(): place for name, place in exact.items()} | exact

    def _numbers(self, entry: Entry) -> list[int] | int:
        if entry.row not in self._rows_by_key:
            raise ValueError(f"No row has the id {entry.row!r}. Leave the ids as they were written.")
        if entry.label is None:
            return MISSING
        names = [entry.label] if isinstance(entry.label, str) else entry.label
        numbers = [self._places.get(name, self._places.get(name.strip().casefold(), MISSING)) for name in names]
        if MISSING in numbers:
            raise ValueError(f"{names[numbers.index(MISSING)]!r} is none of {quoted(self.names)}.")
        wanted = self._split.items.lengths[self._rows_by_key[entry.row]]
        if len(numbers) != wanted:
            raise ValueError(f"The row {entry.row} has {wanted} words, so it needs {wanted} tags, not {len(numbers)}.")
        return numbers

    def _apply(self, entries: list[Entry]) -> None:
        for entry in entries:
            row = self._rows_by_key[entry.row]
            self._verdicts[self._items(row)] = self._numbers(entry)
            self._is_skipped[row] = entry.action == "skip"
            if entry.action != "undo":
                self._history.append(row)
            elif self._history:
                self._history.pop()
        targets = self._targets
        if isinstance(targets, TagTargets):
            self._assessment = self._assessor.assess(targets.classes_of(self._verdicts))
            self._suggestions = targets.valid_tags(self._split.rows, self._assessment.suggestions)
        else:
            self._assessment = self._assessor.assess(self._verdicts)
            self._suggestions = self._assessment.suggestions

    @cached_property
    def _searchable(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows among which similar ones are looked for, and their vectors."""
        order = self._split.draws.random_order
        rows = np.sort(order[self._split.has_content[order]][:_MOST_SEARCHED])
        chunks = np.array_split(rows, 1 + len(rows) // 2000)
        return rows, np.concatenate([self._row_vectors(chunk) for chunk in chunks])

    def _row_vectors(self, rows: np.ndarray) -> np.ndarray:
        vectors = self._assessor.inspection.features("train").of(rows).vectors
        if not self.is_tags:
            return vectors
        return unit(np.add.reduceat(vectors, self._split.items.take(rows).offsets[:-1]))
