"""Training sets whose rows were packed: several of the user's rows lie end to end in each."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from datasets.table import InMemoryTable

from hf_selection.data.rows import Rows, read_column, storage_positions
from hf_selection.text.arrays import list_offsets, offsets_of
from hf_selection.text.index import Ragged
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.tokens import INPUT_IDS

LENGTHS = "seq_lengths"


@dataclass(frozen=True)
class Packs:
    """The packed rows are numbered in the order in which they are stored, so that they need no copy.

    Attributes:
        rows: The numbers of each pack's rows.
        lengths: Each row's tokens.
        unpacked: The rows, with their tokens and labels.
    """

    rows: Ragged
    lengths: np.ndarray
    unpacked: Dataset

    @classmethod
    def of(cls, packs: Dataset | None, args: object) -> Packs | None:
        """None where nothing is packed.

        Raises:
            TrackingError: Rows are cut across packs, or the packs do not say where their rows start.
        """
        is_marked = packs is not None and LENGTHS in packs.column_names
        if not is_marked and not getattr(args, "packing", False):
            return None
        if getattr(args, "packing", False) and getattr(args, "packing_strategy", "bfd") != "bfd":
            raise TrackingError("Packing by this strategy cuts rows across packs. Set `packing_strategy='bfd'`.")
        if packs is None or not is_marked or INPUT_IDS not in packs.column_names:
            raise TrackingError(
                f"Packing is tracked in a `datasets.Dataset` with the columns {INPUT_IDS!r} and {LENGTHS!r}. "
                "Load the rows without streaming, or set `packing=False`."
            )
        positions = storage_positions(packs)
        if positions is not None and not np.array_equal(np.sort(positions), np.arange(packs.data.num_rows)):
            return cls.of(packs.flatten_indices(keep_in_memory=True), args)
        stored = Dataset(packs.data, fingerprint="packs")
        seq_lengths = read_column(stored, LENGTHS)
        lengths = pc.list_flatten(seq_lengths).to_numpy()
        rows = Ragged(np.arange(len(lengths)), list_offsets(seq_lengths))
        if not np.array_equal(rows.sums(lengths), Rows.of(stored, [INPUT_IDS]).list_lengths()):
            raise TrackingError(f"Packing is not as {LENGTHS!r} says: its numbers do not add up to each pack's tokens.")
        names = [name for name in (INPUT_IDS, "labels") if name in stored.column_names]
        columns = {name: _unpacked(read_column(stored, name), rows.offsets, lengths) for name in names}
        unpacked = Dataset(InMemoryTable(pa.table(columns)), fingerprint="unpacked")
        return cls(rows if positions is None else rows.take(positions), lengths, unpacked)

    def rows_in(self, packs: np.ndarray, lines: int) -> tuple[np.ndarray, list[list[int]]]:
        """The rows in these packs, and their lengths by line of the batch: one line for each pack, or for all."""
        rows = self.rows.take(packs)
        lengths = self.lengths[rows.values]
        return rows.values, [lengths.tolist()] if lines == 1 else Ragged(lengths, rows.offsets).tolist()


def _unpacked(column: pa.ChunkedArray, first_rows: np.ndarray, lengths: np.ndarray) -> pa.ChunkedArray:
    starts = first_rows[offsets_of([len(chunk) for chunk in column.chunks])]
    parts = zip(column.chunks, starts, starts[1:])
    return pa.chunked_array(
        [pa.LargeListArray.from_arrays(offsets_of(lengths[start:end]), chunk.flatten()) for chunk, start, end in parts]
    )
