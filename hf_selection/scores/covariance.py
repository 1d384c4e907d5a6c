"""Mini-batch covariance (Liu et al., section 3)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.data.arguments import column_list
from hf_selection.data.defaults import MULTILINGUAL_ENCODER
from hf_selection.data.matrices import require_vectors
from hf_selection.data.rows import Rows
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.scores.base import TableScorer, fixed_chunks
from hf_selection.text.arrays import joined


class Covariance(TableScorer):
    """Adds `covariance`, a row's mean sample covariance with the other rows of its mini-batch, and `covariance_rank`.

    The covariance is taken over the vectors' dimensions. The rank ascends within the mini-batch, in (0, 1], and tied
    rows share the mean of their ranks. A row alone in its mini-batch gets covariance 0 and rank 1.

    Args:
        text: One column, or several that are read as one text.
        vectors: A column of ready vectors, instead of `text`.
        model: The Hub id or folder whose embedding table turns text into vectors. Only that tensor is loaded.
        batch_size: The rows in a mini-batch.
        encoder: Whether to run the whole model and take the mean of its last hidden states instead.
        revision: A branch, tag or commit of the model.

    Raises:
        ValueError: Both or neither of `text` and `vectors` are given, or `batch_size` is under 2.
    """

    def __init__(
        self,
        text: str | Sequence[str] | None = None,
        *,
        vectors: str | None = None,
        model: str = MULTILINGUAL_ENCODER,
        batch_size: int = 128,
        encoder: bool = False,
        revision: str | None = None,
    ) -> None:
        if (text is None) == (vectors is None):
            raise ValueError("Give either `text`, a column of texts, or `vectors`, a column of ready vectors.")
        if batch_size < 2:
            raise ValueError(f"A mini-batch needs two rows to have a covariance, but batch_size is {batch_size}.")
        self.inputs = column_list(text if text is not None else str(vectors))
        self.outputs = pa.schema({"covariance": pa.float64(), "covariance_rank": pa.float64()})
        self.batch_size = batch_size
        self.encoder = encoder
        self.is_costly = encoder
        self.rows_at_once = batch_size * (1 if encoder else max(1, 1024 // batch_size))
        self.model = None
        self.version = 1
        if text is not None:
            from hf_selection.models.embeddings import Embedder

            self.model = Embedder(model, revision)

    def settings(self) -> dict[str, object]:
        if self.model is None:
            return {"vectors": self.inputs[0], "batch_size": self.batch_size}
        return {"text": self.inputs, "batch_size": self.batch_size, "encoder": self.encoder, **self.model.settings()}

    def check(self, schema: pa.Schema) -> None:
        if self.model is not None:
            super().check(schema)
            return
        require_vectors(schema.field(self.inputs[0]).type, self.inputs[0])

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        return run_chunks(self.compute_table, rows, fixed_chunks(len(rows), self.rows_at_once), sharing=sharing)

    def compute_table(self, table: pa.Table) -> pa.Table:
        if self.model is None:
            vectors = self._ready_vectors(table.column(0))
        else:
            embed = self.model.from_encoder if self.encoder else self.model.from_table
            vectors = embed(joined(table).to_pylist())
        batches = np.split(vectors, range(self.batch_size, len(vectors), self.batch_size))
        covariances = [_mean_covariances(batch) for batch in batches]
        return pa.table([np.concatenate(covariances), _ranks(covariances)], schema=self.outputs)

    def _ready_vectors(self, column: pa.ChunkedArray) -> np.ndarray:
        lengths = pc.unique(pc.list_value_length(column).fill_null(0)).to_pylist()
        values = pc.list_flatten(column).to_numpy()
        if len(lengths) > 1 or lengths[0] < 2 or not np.isfinite(values).all():
            raise ValueError(
                f"The vectors in {self.inputs[0]!r} must have one length, of 2 or more, and no null or NaN; "
                f"their lengths include {lengths[:5]}. Filter out the rows without a vector first."
            )
        return values.reshape(len(column), -1)


def _mean_covariances(vectors: np.ndarray) -> np.ndarray:
    """The off-diagonal row means of `numpy.cov(vectors)`: a row's covariances sum to one dot product."""
    count, width = vectors.shape
    centred = vectors - vectors.mean(1, keepdims=True, dtype=np.float64)
    sum_of_others = centred.sum(0) - centred
    return np.einsum("ij,ij->i", centred, sum_of_others) / ((width - 1) * max(1, count - 1))


def _ranks(batches: list[np.ndarray]) -> np.ndarray:
    """Each value's rank in its mini-batch, in (0, 1]. Only the last mini-batch may be smaller than the others."""
    from scipy.stats import rankdata  # only here, as it takes most of a second

    groups = [np.array(alike) for alike in (batches[:-1], batches[-1:]) if alike]
    return np.concatenate([rankdata(group, axis=1).ravel() / group.shape[1] for group in groups])
