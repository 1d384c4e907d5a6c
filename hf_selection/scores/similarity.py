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
        sides = [Rows(rows.table.select([name]), rows.positions) for name in self.inputs]
        vectors = [text_vectors(self.model, side, is_whole_job=sharing is not None) for side in sides]
        cosines = np.zeros(len(rows))
        for chunk in fixed_chunks(len(rows), _ROWS_AT_ONCE):
            first, second = (as_matrix(side.take(chunk).column(0), self.model.width) for side in vectors)
            is_complete = np.all([has_text(side.take(chunk).column(0)) for side in sides], axis=0)
            cosines[chunk] = np.einsum("ij,ij->i", first, second).clip(-1, 1) * is_complete
        return pa.table([cosines], schema=self.outputs)
