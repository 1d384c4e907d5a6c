"""What all scorers share: one `compute` over Arrow serves both `Dataset.map` and `score`."""

from typing import Any, Self

import numba
import numpy as np
import pyarrow as pa

from hf_selection.core import recipe
from hf_selection.core.pieces import Work, run_pieces
from hf_selection.core.rows import Rows, batch_table, require_text

_SMALLEST_PIECE, _LARGEST_PIECE = 1 << 17, 1 << 22  # in bytes: worth a thread, and little memory for each


class Scorer:
    """A function from a batch to new columns."""

    inputs: list[str]
    outputs: pa.Schema
    version: int  # set on the instance, where `map` hashes it; raise it when the values change
    stream_batch_size = 1000

    def settings(self) -> dict[str, Any]:
        """Everything that decides the values."""
        raise NotImplementedError

    def compute(self, table: pa.Table) -> pa.Table:
        """The new columns for some rows of the input columns."""
        raise NotImplementedError

    def run(self, rows: Rows, *, shared: bool) -> pa.Table:
        """The new columns for all rows, of which there is at least one. `shared` divides them among processes."""
        return run_on_text(self.compute, rows, shared=shared, label=type(self).__name__ if shared else None)

    def fitted(self, dataset: Any) -> Self:
        """The scorer to use for this split."""
        return self

    def check(self, schema: pa.Schema) -> None:
        require_text(schema, self.inputs)

    def step(self) -> recipe.Step:
        name, settings = type(self).__name__, self.settings()
        return recipe.step(name, settings, columns=self.outputs.names, inputs=self.inputs, algorithm=self.version)

    def columns_for(self, rows: Rows, *, shared: bool = False) -> pa.Table:
        self.check(rows.table.schema)
        return self.run(rows, shared=shared) if len(rows) else self.outputs.empty_table()

    def __call__(self, batch: Any) -> Any:
        new = self.columns_for(Rows(batch_table(batch, self.inputs)))
        columns = {name: new[name].to_numpy() for name in new.column_names}
        # In table formats, `map` keeps only what the function returns.
        if isinstance(batch, pa.Table):
            return pa.table(dict(zip(batch.column_names, batch.columns)) | columns)
        return batch.assign(**columns) if hasattr(batch, "assign") else columns

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.settings().items())})"


def text_pieces(rows: Rows) -> list[np.ndarray]:
    even = int(rows.sizes.sum()) // thread_count() + 1
    return rows.pieces(min(_LARGEST_PIECE, max(_SMALLEST_PIECE, even)))


def thread_count() -> int:
    return numba.config.NUMBA_NUM_THREADS


def run_on_text(work: Work, rows: Rows, *, shared: bool = False, label: str | None = None) -> pa.Table:
    """Run work that treats each row by itself, and releases the GIL, on all cores."""
    pieces = rows.pieces(_LARGEST_PIECE) if shared else text_pieces(rows)  # processes may differ in their cores
    return run_pieces(work, rows, pieces, threads=thread_count(), shared=shared, label=label)


def share(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """`parts / wholes`, and 0 where the whole is nothing."""
    return np.divide(parts, wholes, out=np.zeros(len(parts)), where=wholes > 0)
