"""Running totals of each row's looks. Memory follows the rows, however long training lasts."""

import numpy as np
import pyarrow as pa

from hf_selection.text.arrays import with_room

_ARRAYS = {
    "times_seen": np.int32,
    "forgetting_events": np.int32,
    "first_step": np.int32,
    "learned": np.bool_,
    "last_right": np.bool_,
    "probability": np.float64,  # this and the rest are sums
    "probability_squared": np.float64,
    "margin": np.float32,
    "loss": np.float32,
}
COLUMNS = pa.schema(
    {
        "times_seen": pa.int64(),
        "learned": pa.bool_(),
        "forgetting_events": pa.int64(),
        **dict.fromkeys(["confidence", "variability", "margin", "loss"], pa.float64()),
        "first_step": pa.int64(),
    }
)


class Totals:
    """For a dataset's rows by position, or with `rows=None` for a stream's by the hash of their content."""

    def __init__(self, rows: int | None) -> None:
        self.index = None
        if rows is None:
            from hf_selection.text.index import Index  # only here, as numba would add 60 MB to every training run

            self.index = Index()
        self.arrays: dict[str, np.ndarray] = {name: np.zeros(rows or 1, kind) for name, kind in _ARRAYS.items()}

    def add(self, looks: np.ndarray) -> int:
        """Take in looks sorted by row, then step. Returns the number of forgetting events among them."""
        if not len(looks):
            return 0
        starts = np.flatnonzero(np.r_[True, np.diff(looks["row"]) != 0])
        rows = looks["row"][starts]
        if self.index is not None:
            rows = self.index.add(rows.astype(np.uint64))
            self.arrays = {name: with_room(array, len(self.index)) for name, array in self.arrays.items()}
        totals, right, probability = self.arrays, looks["right"] == 1, looks["probability"].astype(np.float64)
        before = np.roll(right, 1)
        before[starts] = totals["last_right"][rows]
        is_new = totals["times_seen"][rows] == 0
        totals["first_step"][rows[is_new]] = looks["step"][starts[is_new]]
        totals["last_right"][rows] = right[np.r_[starts[1:], len(looks)] - 1]
        terms = {"times_seen": np.ones(len(looks)), "forgetting_events": before & ~right, "learned": right}
        terms |= {"probability": probability, "probability_squared": probability**2}
        for name, values in (terms | {"margin": looks["margin"], "loss": looks["loss"]}).items():
            totals[name][rows] += np.add.reduceat(values.astype(totals[name].dtype), starts, dtype=totals[name].dtype)
        return int(terms["forgetting_events"].sum())

    def columns(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """The public columns for these positions, or these hashes."""
        places = rows if self.index is None else self.index.find(rows.astype(np.uint64))
        totals = {name: array[places] for name, array in self.arrays.items()}
        seen = np.where(places < 0, 0, totals["times_seen"])
        sums = "probability", "probability_squared", "margin", "loss"
        means = {name: totals[name] / np.maximum(seen, 1) for name in sums}
        spread = np.sqrt(np.maximum(means["probability_squared"] - means["probability"] ** 2, 0))
        values = totals | means | {"confidence": means["probability"], "variability": spread}
        columns = {"times_seen": pa.array(seen, pa.int64())}
        for field in list(COLUMNS)[1:]:
            unknown = (seen == 0) | np.isnan(values[field.name])
            columns[field.name] = pa.array(values[field.name], field.type, mask=unknown)
        return columns

    def to_arrays(self) -> dict[str, np.ndarray]:
        if self.index is None:
            return self.arrays
        used = {name: array[: max(1, len(self.index))] for name, array in self.arrays.items()}
        return used | {"keys": self.index.keys}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Totals":
        totals = cls(None if "keys" in arrays else 1)
        totals.arrays = {name: arrays[name] for name in _ARRAYS}
        if totals.index is not None:
            totals.index.add(arrays["keys"])
        return totals
