"""Running totals of each row's observations. Memory follows the rows, however long training lasts."""

import numpy as np
import pyarrow as pa

from hf_selection.text.arrays import with_room
from hf_selection.text.index import Index

COLUMNS = pa.schema(
    {
        "times_seen": pa.int64(),
        "learned": pa.bool_(),
        "forgetting_events": pa.int64(),
        "confidence": pa.float64(),
        "variability": pa.float64(),
        "margin": pa.float64(),
        "loss": pa.float64(),
        "first_step": pa.int64(),
        "preferred_class": pa.int64(),
        "opening_loss": pa.float64(),
    }
)
_ARRAYS = {
    "times_seen": np.int32,
    "forgetting_events": np.int32,
    "first_step": np.int32,
    "learned": np.bool_,
    # Sums over the row's observations
    "probability": np.float64,
    "probability_squared": np.float64,
    "margin": np.float32,
    "loss": np.float32,
    "opening_loss": np.float32,  # 0 where it is unknown
    # Of its last observation. Classes count from 1 here, so that 0 is unknown.
    "last_right": np.bool_,
    "last_probability": np.float32,
    "last_label": np.int32,
    "last_rival": np.int32,
}
_KEYS = "keys"


class Totals:
    """For a dataset's rows by position, or with `rows=None` for a stream's by the key of their content."""

    def __init__(self, rows: int | None) -> None:
        self.index = Index() if rows is None else None
        self.arrays: dict[str, np.ndarray] = {name: np.zeros(rows or 1, kind) for name, kind in _ARRAYS.items()}

    def add(self, observations: np.ndarray) -> int:
        """Take in observations sorted by row, then step. Returns the number of forgetting events among them."""
        if not len(observations):
            return 0
        firsts = np.flatnonzero(np.r_[True, np.diff(observations["row"]) != 0])
        lasts = np.r_[firsts[1:], len(observations)] - 1
        rows = self._places_for(observations["row"][firsts])
        totals = self.arrays

        right = observations["right"] == 1
        was_right = np.roll(right, 1)
        was_right[firsts] = totals["last_right"][rows]
        forgotten = was_right & ~right
        is_new = totals["times_seen"][rows] == 0
        totals["first_step"][rows[is_new]] = observations["step"][firsts[is_new]]

        probability = observations["probability"].astype(np.float64)
        terms = {
            "times_seen": np.ones(len(observations)),
            "forgetting_events": forgotten,
            "learned": right,
            "probability": probability,
            "probability_squared": probability**2,
            "margin": observations["margin"],
            "loss": observations["loss"],
            "opening_loss": np.nan_to_num(observations["opening_loss"]),
        }
        for name, values in terms.items():
            kind = totals[name].dtype
            totals[name][rows] += np.add.reduceat(values.astype(kind), firsts, dtype=kind)

        totals["last_right"][rows] = right[lasts]
        totals["last_probability"][rows] = probability[lasts]
        totals["last_label"][rows] = np.nan_to_num(observations["label"][lasts] + 1)
        totals["last_rival"][rows] = np.nan_to_num(observations["rival"][lasts] + 1)
        return int(forgotten.sum())

    def _places_for(self, rows: np.ndarray) -> np.ndarray:
        if self.index is None:
            return rows
        places = self.index.add(rows.astype(np.uint64))
        self.arrays = {name: with_room(array, len(self.index)) for name, array in self.arrays.items()}
        return places

    def places_of(self, keys: np.ndarray) -> np.ndarray:
        """Where a stream's rows with these keys are counted, or -1."""
        assert self.index is not None
        return self.index.find(keys.astype(np.uint64))

    def columns(self, places: np.ndarray) -> dict[str, pa.Array]:
        """The public columns of the rows at these places. A row at -1 was never seen."""
        times_seen = np.where(places < 0, 0, self.arrays["times_seen"][places])

        def mean(name: str) -> np.ndarray:
            return self.arrays[name][places] / np.maximum(times_seen, 1)

        confidence = mean("probability")
        margin = mean("margin")
        rival = self.arrays["last_rival"][places] - 1
        preferred = np.where(margin > 0, self.arrays["last_label"][places] - 1, rival)
        values = {
            "learned": self.arrays["learned"][places],
            "forgetting_events": self.arrays["forgetting_events"][places],
            "confidence": confidence,
            "variability": np.sqrt(np.maximum(mean("probability_squared") - confidence**2, 0)),
            "margin": margin,
            "loss": mean("loss"),
            "first_step": self.arrays["first_step"][places],
            "preferred_class": np.where(rival < 0, np.nan, preferred),
            "opening_loss": np.where(self.arrays["opening_loss"][places] > 0, mean("opening_loss"), np.nan),
        }
        columns = {"times_seen": pa.array(times_seen, pa.int64())}
        for name, column in values.items():
            unknown = (times_seen == 0) | np.isnan(column)
            columns[name] = pa.array(column, COLUMNS.field(name).type, mask=unknown if unknown.any() else None)
        return columns

    @property
    def last_labels(self) -> np.ndarray:
        """Each row's class as training saw it, or -1."""
        return self.arrays["last_label"] - 1

    def last_probabilities(self) -> np.ndarray:
        """Each row's latest probability of the right answer, or NaN if it was never seen."""
        probability = self.arrays["last_probability"]
        stand_in = 0.25 + self.arrays["last_right"].astype(np.float32) / 2  # where `correct` gave only right or wrong
        probability = np.where(np.isnan(probability), stand_in, probability)
        is_seen = (self.arrays["times_seen"] > 0) | (self.arrays["last_probability"] > 0)  # format 1 kept no count
        return np.where(is_seen, probability, np.nan)

    def to_arrays(self) -> dict[str, np.ndarray]:
        if self.index is None:
            return self.arrays
        used = {name: array[: max(1, len(self.index))] for name, array in self.arrays.items()}
        return used | {_KEYS: self.index.keys}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Totals:
        """An array that an earlier format lacks starts at zero."""
        totals = cls(None if _KEYS in arrays else 1)
        size = len(arrays["times_seen"])
        totals.arrays = {name: arrays.get(name, np.zeros(size, kind)) for name, kind in _ARRAYS.items()}
        if totals.index is not None:
            totals.index.add(arrays[_KEYS])
        return totals
