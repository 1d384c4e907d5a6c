"""Readings on their way from the device to all processes. An observation is one reading of one row at one step."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.readings import FIELDS, Classes

OBSERVATION = np.dtype([("row", "i8"), ("step", "i8"), *((name, "f4") for name in FIELDS)])
_MOST_LOGITS_KEPT = 1 << 20


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


@dataclass(frozen=True)
class _Batch:
    rows: np.ndarray | Tensor
    step: int
    readings: Tensor | Classes


class Buffer:
    """This process's observations since the processes last exchanged them. They stay on the device for a while."""

    def __init__(self) -> None:
        self._on_device: list[_Batch] = []
        self._on_host: list[np.ndarray] = []
        self._logits_kept = 0

    def add(self, rows: np.ndarray | Tensor, step: int, readings: Tensor | Classes) -> None:
        count = len(readings.labels if isinstance(readings, Classes) else readings)
        if count != len(rows):
            raise TrackingError(f"A batch of {len(rows)} rows gave {count} answers. Tracking needs one a row.")
        self._on_device.append(_Batch(rows, step, readings))
        if isinstance(readings, Classes):
            self._logits_kept += readings.logits.numel()
        if self._logits_kept > _MOST_LOGITS_KEPT:
            self._fetch()

    def exchange(self) -> np.ndarray:
        """All processes' observations, by row and then by step. This is a collective, and empties the buffer."""
        self._fetch()
        observations = np.concatenate([np.zeros(0, OBSERVATION), *self._on_host])
        self._on_host = []
        if is_distributed():
            gathered = [observations] * dist.get_world_size()
            dist.all_gather_object(gathered, observations)
            observations = np.concatenate(gathered)
        observations = observations.take(np.lexsort([observations["step"], observations["row"]]))
        # A row that fills up an uneven batch may come twice in a step, to the same weights. That counts once.
        is_first = np.ones(len(observations), bool)
        is_first[1:] = (np.diff(observations["row"]) != 0) | (np.diff(observations["step"]) != 0)
        return observations.compress(is_first)

    def _fetch(self) -> None:
        batches = self._on_device
        if not batches:
            return
        self._on_device = []
        self._logits_kept = 0
        values = _read_together([batch.readings for batch in batches]).cpu().numpy()
        observations = np.zeros(len(values), OBSERVATION)
        observations["row"] = np.concatenate([torch.as_tensor(batch.rows).cpu().numpy() for batch in batches])
        observations["step"] = np.repeat([batch.step for batch in batches], [len(batch.rows) for batch in batches])
        for name, column in zip(FIELDS, values.T):
            observations[name] = column
        if np.any((observations["probability"] < 0) | (observations["probability"] > 1)):
            raise TrackingError("`correct` must return booleans, or probabilities of the right answer from 0 to 1.")
        self._on_host.append(observations.compress(~np.isnan(observations["right"])))


def _read_together(batches: list[Tensor | Classes]) -> Tensor:
    parts = []
    for _, group in itertools.groupby(batches, _class_count):
        alike = list(group)
        classes = [batch for batch in alike if isinstance(batch, Classes)]
        if classes:
            logits = torch.cat([batch.logits for batch in classes])
            labels = torch.cat([batch.labels for batch in classes])
            parts.append(Classes(logits, labels).read())
        parts += [batch for batch in alike if isinstance(batch, Tensor)]
    return torch.cat(parts)


def _class_count(readings: Tensor | Classes) -> int:
    return readings.logits.shape[1] if isinstance(readings, Classes) else 0
