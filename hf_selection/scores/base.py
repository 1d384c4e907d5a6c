"""`Scorer`: a function from a batch of rows to new columns, which serves both `Dataset.map` and `score`."""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Self

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, IterableDataset
from datasets.formatting.formatting import LazyBatch, PythonFormatter

from hf_selection.data.batches import Batch, as_array, batch_table, with_new_columns
from hf_selection.data.digests import digest
from hf_selection.data.fields import require_text
from hf_selection.data.rows import Rows
from hf_selection.data.steps import ScoreStep, keywords
from hf_selection.runtime.chunks import Sharing, run_chunks, run_on_text

type Columns = Mapping[str, object]
type ScoringFunction = Callable[[Batch], Columns]


class Scorer:
    """The base of all scorers. To write your own, implement `compute`.

    Attributes:
        inputs: The columns that `compute` reads. By default it is handed them all.
        rows_at_once: How many rows a batch has.
        shared: Whether the processes of a launch divide the rows among them. Set it only if `settings` names everything
            that decides the values. Otherwise each process scores all rows, as with `map`.

    Examples:
        >>> from hf_selection import score
        >>> class Length(Scorer):
        ...     inputs = ["title"]
        ...
        ...     def compute(self, batch):
        ...         return {"length": [len(title) for title in batch["title"]]}
        >>> score(Dataset.from_dict({"title": ["Pruning"]}), Length())[0]["length"]
        7
    """

    inputs: Sequence[str] = ()
    rows_at_once = 1000
    shared = False

    def compute(self, batch: Batch) -> Columns:
        """The new columns for a batch, each with one value a row: a list, a NumPy array or a tensor.

        Args:
            batch: A mapping from column names to lists of values, as `map(batched=True)` gives it.
        """
        if type(self).__call__ is Scorer.__call__:
            raise NotImplementedError(f"{type(self).__name__} must implement `compute(self, batch)`.")
        return self(batch)

    def settings(self) -> dict[str, object]:
        """What decides the values, as JSON can hold it. The recipe and the card record it."""
        return {}

    def fitted(self, dataset: Dataset | IterableDataset) -> Self:
        """The scorer to use for this split. Override it to take statistics from all rows first."""
        return self

    def __call__(self, batch: Batch) -> Batch:
        inputs = batch_table(batch, self.inputs).to_pydict() if self.inputs else batch
        return with_new_columns(batch, _as_table(self.compute(inputs), self.name))

    def __repr__(self) -> str:
        return f"{self.name}({keywords(self.settings())})"

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def output_names(self) -> list[str]:
        """The new columns, as far as they are known before any is computed."""
        return []

    def rows_of(self, dataset: Dataset) -> Rows:
        """What `score_rows` needs of a dataset. The schema's metadata says how to decode images and the like."""
        rows = Rows.of(dataset, self.inputs or None)
        return Rows(rows.table.replace_schema_metadata(dataset.data.schema.metadata), rows.positions)

    def score_rows(self, rows: Rows, *, share: bool = False) -> tuple[pa.Table, ScoreStep]:
        """The new columns for all rows, and the step for the recipe.

        Args:
            share: Whether to show progress, and let other processes that make the same call help.
        """
        formatter = PythonFormatter(Features.from_arrow_schema(rows.table.schema), lazy=True)
        columns_read = dict.fromkeys(self.inputs)

        def work(table: pa.Table) -> pa.Table:
            batch = LazyBatch(table, formatter)
            new = _as_table(self.compute(batch), self.name, len(table))
            columns_read.update((name, None) for name in table.column_names if name not in batch.keys_to_format)
            return new

        sharing = Sharing(self.name, digest(self.name, self.settings())) if share and self.shared else None
        new = run_chunks(work, rows, fixed_chunks(len(rows), self.rows_at_once), sharing=sharing)
        return new, self.step(new.column_names, list(columns_read))

    def step(self, columns: list[str], inputs: Sequence[str]) -> ScoreStep:
        return ScoreStep(call=self.name, settings=self.settings(), columns=columns, inputs=list(inputs))


class FunctionScorer(Scorer):
    """A plain function, as a scorer."""

    def __init__(self, function: ScoringFunction, inputs: Sequence[str] = ()) -> None:
        self.function = function
        self.inputs = inputs

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def compute(self, batch: Batch) -> Columns:
        return self.function(batch)


class TableScorer(Scorer):
    """One of our scorers. They read and write Arrow tables, and know their columns in advance.

    Attributes:
        outputs: The new columns.
        version: Raise it when the values change. It is set on the instance, where `map` hashes it.
        is_costly: Whether a model reads each row, so that results are worth saving and reusing.
        has_no_usual_cut: Whether, as a scorer of pairs, its threshold is by default found from the data.
    """

    outputs: pa.Schema
    version: int
    shared = True
    is_costly = False
    has_no_usual_cut = False

    def compute_table(self, table: pa.Table) -> pa.Table:
        """The new columns for some rows of the input columns."""
        raise NotImplementedError

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        """The new columns for all rows, of which there is at least one."""
        return run_on_text(self.compute_table, rows, sharing)

    def for_first_column(self) -> Self:
        """A scorer that gives at least the first column, with less work if it can."""
        return self

    def check(self, schema: pa.Schema) -> None:
        """Refuse input columns of the wrong types."""
        require_text(schema, self.inputs)

    def compute(self, batch: Batch) -> Columns:
        return self(batch)

    def __call__(self, batch: Batch) -> Batch:
        return with_new_columns(batch, self._columns_for(Rows(batch_table(batch, self.inputs)), None))

    @property
    def output_names(self) -> list[str]:
        return self.outputs.names

    def rows_of(self, dataset: Dataset) -> Rows:
        return Rows.of(dataset, self.inputs)

    def score_rows(self, rows: Rows, *, share: bool = False) -> tuple[pa.Table, ScoreStep]:
        step = self.step(self.output_names, self.inputs)
        sharing = Sharing(self.name, digest(step), resumable=self.is_costly) if share else None
        return self._columns_for(rows, sharing), step

    def step(self, columns: list[str], inputs: Sequence[str]) -> ScoreStep:
        settings = self.settings()
        return ScoreStep(
            call=self.name, settings=settings, columns=columns, inputs=list(inputs), algorithm=self.version
        )

    def _columns_for(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        self.check(rows.table.schema)
        return self.run(rows, sharing) if len(rows) else self.outputs.empty_table()


def as_scorer(scorer: Scorer | ScoringFunction, inputs: Sequence[str] = ()) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    if not callable(scorer) or isinstance(scorer, type):
        raise TypeError(
            f"A scorer is a function from a batch to columns, or an object such as `RougeRecall()`, not {scorer!r}."
        )
    return FunctionScorer(scorer, inputs)


def fixed_chunks(count: int, size: int) -> list[np.ndarray]:
    """Consecutive rows, `size` at a time."""
    return np.split(np.arange(count), range(size, count, size))


def ratio(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """`parts / wholes`, and 0 where the whole is nothing."""
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)


def _as_table(columns: Columns, scorer: str, rows: int | None = None) -> pa.Table:
    if not isinstance(columns, Mapping) or not columns:
        raise ValueError(f"{scorer} must return a dictionary of new columns, such as {{'length': [3, 5]}}.")
    arrays = {}
    for name, values in columns.items():
        if isinstance(values, str) or not isinstance(values, Sized) or rows not in (None, len(values)):
            raise ValueError(f"{scorer} must return one value of {name!r} for each row of the batch.")
        arrays[name] = as_array(values)
    return pa.table(arrays)
