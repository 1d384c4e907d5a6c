"""Which rows go, each with its own reason."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data.columns import keep_rows, with_columns
from hf_selection.data.steps import Step


class Reasons:
    """For each row of a dataset, why it goes, if it does. A row keeps the first reason that it is given."""

    def __init__(self, rows: int) -> None:
        self._codes = np.zeros(rows, np.int16)  # places in `_names`
        self._names = [""]

    @property
    def keep(self) -> np.ndarray:
        """Which rows stay."""
        return self._codes == 0

    def remove(self, rows: np.ndarray, reason: str) -> None:
        """Give a reason to the rows where `rows` is true."""
        if reason not in self._names:
            self._names.append(reason)
        self._codes[rows & self.keep] = self._names.index(reason)

    def rows_with(self, reason: str) -> np.ndarray:
        """Which rows go for this reason."""
        return self._codes == (self._names.index(reason) if reason in self._names else -1)

    def restore(self, rows: np.ndarray) -> None:
        """Let these rows stay after all."""
        self._codes[rows] = 0

    def adopt(self, among: np.ndarray, reasons: Reasons) -> None:
        """Take over the reasons of a selection that was made among the rows where `among` is true."""
        codes = np.zeros_like(self._codes)
        codes[among] = reasons._codes
        for code, reason in enumerate(reasons._names[1:], 1):
            self.remove(codes == code, reason)

    def counts(self) -> dict[str, int]:
        """How many rows go for each reason, the commonest first."""
        counts = {reason: int(np.count_nonzero(self._codes == code)) for code, reason in enumerate(self._names) if code}
        return {reason: count for reason, count in sorted(counts.items(), key=lambda item: -item[1]) if count}

    def removed_rows(self, dataset: Dataset) -> Dataset:
        """The rows that go, with their reasons in a column whose name the dataset does not use."""
        name = "reason"
        while name in dataset.column_names:
            name = f"removal_{name}"
        goes = ~self.keep
        return with_columns(keep_rows(dataset, goes), {name: pa.array(self._names).take(self._codes[goes])})


@dataclass(frozen=True)
class Selection:
    """What a rule decided about a dataset's rows."""

    reasons: Reasons
    step: Step

    def kept_rows(self, dataset: Dataset) -> Dataset:
        return keep_rows(dataset, self.reasons.keep, self.step)
