"""What a job was, as far as the command `compare` must know it to train the same way."""

from dataclasses import dataclass, field
from typing import Literal

from hf_selection.data.stored import Json, from_json
from hf_selection.models.options import TrainingOptions


@dataclass(frozen=True, kw_only=True)
class CurateTask:
    command: Literal["curate"] = "curate"
    source: str
    target: str
    language: str | None
    seconds: float  # that the selection took
    training: TrainingOptions = field(default_factory=TrainingOptions)


@dataclass(frozen=True, kw_only=True)
class PruneTask:
    command: Literal["prune"] = "prune"
    text: list[str]
    label: str
    missing_labels: list[str] = field(default_factory=list)
    seconds: float
    training: TrainingOptions = field(default_factory=TrainingOptions)


Task = CurateTask | PruneTask


def read_task(stored: Json, version: int) -> Task | None:
    if not stored:
        return None
    if version == 1:  # it had the training options among the others
        stored = stored | {"training": stored}
    return from_json(stored, CurateTask) if stored["command"] == "curate" else from_json(stored, PruneTask)
