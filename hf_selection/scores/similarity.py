"""How alike two texts are in meaning, in any two languages."""

import numpy as np
import pyarrow as pa

from hf_selection.data.defaults import MULTILINGUAL_ENCODER
from hf_selection.data.matrices import as_matrix
from hf_selection.data.rows import Rows
from hf_selection.models.encoder import Encoder
from hf_selection.models.vectors import text_vectors
from hf_selection.runtime.chunks import Sharing
from hf_selection.scores.base import TableScorer, fixed_chunks
from hf_selection.text.arrays import has_text

_ROWS_AT_ONCE = 10_000


class Similarity(TableScorer):
    """Adds `similarity`: the cosine of the two texts' vectors, from -1 to 1. It is 0 where either text is empty.

    A long text is read whole, in windows. Under `score`, the vectors stay in the `datasets` cache.

    Args:
        source, target: The two columns.
        model: A sentence encoder, as a Hub id or a folder. The default knows some fifty languages.
        revision: A branch, tag or commit of the model.

    Raises:
        OSError: The model cannot be loaded.
    """

    is_costly = True
    has_no_usual_cut = True
    reads_sides_apart = True  # so that a text costs nothing in a second pair

    def __init__(
        self,
        source: str = "abstract",
        target: str = "title",
        model: str = MULTILINGUAL_ENCODER,
        *,
        revision: str | None = None,
    ) -> None:
        self.source = source
        self.target = target
        self.model = Encoder(str(model), revision)
        self.inputs = [source, target]
        self.outputs = pa.schema({"similarity": pa.float64()})
        self.version = 1

    def settings(self) -> dict[str, object]:
        return {"source": self.source, "target": self.target, **self.model.settings()}

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        vectors = self._vectors(rows, is_whole_job=sharing is not None)
        cosines = np.zeros(len(rows))
        for chunk in fixed_chunks(len(rows), _ROWS_AT_ONCE):
            is_complete = np.all([has_text(column) for column in rows.take(chunk).columns], axis=0)
            cosines[chunk] = np.einsum("ij,ij->i", *self._matrices(vectors, chunk)).clip(-1, 1) * is_complete
        return pa.table([cosines], schema=self.outputs)

    def nearer_rivals(self, pairs: Rows, rivals: Rows) -> np.ndarray:
        """For each pair, how many texts of the rivals are nearer to one side than its partner is: the fewer of both."""
        rival_sources, rival_targets = self._matrices(self._vectors(rivals), np.arange(len(rivals)))
        vectors = self._vectors(pairs)
        counts = []
        for chunk in fixed_chunks(len(pairs), _ROWS_AT_ONCE):
            sources, targets = self._matrices(vectors, chunk)
            own = np.einsum("ij,ij->i", sources, targets)[:, None]
            nearer_targets = np.count_nonzero(sources @ rival_targets.T > own, axis=1)
            nearer_sources = np.count_nonzero(targets @ rival_sources.T > own, axis=1)
            counts.append(np.minimum(nearer_targets, nearer_sources))
        return np.concatenate(counts)

    def _vectors(self, rows: Rows, *, is_whole_job: bool = True) -> list[Rows]:
        sides = [Rows(rows.table.select([name]), rows.positions) for name in self.inputs]
        return [text_vectors(self.model, side, is_whole_job=is_whole_job) for side in sides]

    def _matrices(self, vectors: list[Rows], chunk: np.ndarray) -> list[np.ndarray]:
        return [as_matrix(side.take(chunk).column(0), self.model.width) for side in vectors]
