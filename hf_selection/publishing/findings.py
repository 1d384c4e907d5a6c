"""What a job noticed about the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.checks.copies import find_copies
from hf_selection.data.defaults import OVERLAP
from hf_selection.data.splits import splits_of
from hf_selection.publishing.quoting import has_text_column


@dataclass(frozen=True)
class Finding:
    """One thing that a job noticed.

    Attributes:
        kind: "left_out" (files), "layout", "classes", "empty", "copies", "conflicts", "leaks", "suspect_labels",
            "doubtful_evaluation", "mismatched", "cut_short", "no_preference", "scorer", "cut" (sources),
            "estimate", "clean", or "unchecked" for a check that could not tell.
        count: How many of those there are.
        summary: A sentence for people, which quotes no row.
        details: Lines that go under it, such as the worst rows.
    """

    kind: str
    count: int
    summary: str
    details: list[str] = field(default_factory=list)

    def lines(self, most_details: int | None = None) -> list[str]:
        return [self.summary, *(f"  {line}" for line in self.details[:most_details])]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def leaked_rows(train: Dataset, others: Sequence[Dataset], text: Sequence[str]) -> list[np.ndarray]:
    """For each of the other splits, which rows have a copy in train."""
    copies = find_copies([train, *others], text, OVERLAP)
    leaked = copies.touch(np.arange(len(copies.leaders)) < len(train))
    return np.split(leaked, np.cumsum([len(split) for split in (train, *others)]))[1:-1]


def leak_counts(data: Dataset | DatasetDict, text: Sequence[str]) -> dict[str, int]:
    """How many rows of each evaluation split have a copy in train, for those that have any."""
    splits = {name: rows for name, rows in splits_of(data).items() if all(has_text_column(rows, one) for one in text)}
    train = splits.pop("train", None)
    if not text or not splits or train is None:
        return {}
    counts = {name: int(rows.sum()) for name, rows in zip(splits, leaked_rows(train, list(splits.values()), text))}
    return {name: count for name, count in counts.items() if count}


def leak_findings(counts: dict[str, int]) -> list[Finding]:
    if not counts:
        return []
    listed = " and ".join(f"{count:,} of {name}" for name, count in counts.items())
    summary = f"Evaluation rows have a copy in train: {listed}. Scores on them are too high. `audit --fix` mends that."
    return [Finding("leaks", sum(counts.values()), summary)]
