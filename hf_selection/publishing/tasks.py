"""What a job was, as far as `compare` and `review` must know it to work the same way."""

from dataclasses import dataclass, field
from typing import Literal

from hf_selection.data.steps import CheckSettings
from hf_selection.data.stored import Json, from_json
from hf_selection.models.options import TrainingOptions

Kind = Literal["labels", "tags", "pairs", "chats", "preferences", "texts"]


@dataclass(frozen=True, kw_only=True)
class CurateTask:
    command: Literal["curate"] = "curate"
    source: str
    target: str
    language: str | None
    masks: bool = False  # whether its model was trained with `MaskingCollator`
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


@dataclass(frozen=True)
class Layout:
    """What kind of data a table holds, and in which columns.

    Attributes:
        text: All that a row says, by which copies are known.
        pair: The source and the target, or the prompt and the answer.
    """

    kind: Kind
    text: list[str]
    label: str | None = None
    pair: tuple[str, str] | None = None
    vectors: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.text, *filter(None, [self.label, self.vectors])]

    def __str__(self) -> str:
        kind = {"labels": "labelled rows", "tags": "tagged words"}.get(self.kind, self.kind)
        return f"{kind} ({', '.join(self.columns)})"


@dataclass(frozen=True, kw_only=True)
class AuditTask:
    """The arguments of `audit`, and its layout.

    Attributes:
        is_reviewed: Whether `review` wrote the column `verified`.
        steps_before: How many steps of the recipe the data came with.
    """

    command: Literal["audit"] = "audit"
    layout: Layout
    fix: bool = False
    verified: str | None = None
    trusted: str | None = None
    missing_labels: list[str] = field(default_factory=list)
    model: str | None = None
    revision: str | None = None
    seed: int = 0
    is_reviewed: bool = False
    steps_before: int = 0
    seconds: float = 0.0

    @property
    def relabels(self) -> bool:
        return self.fix or self.is_reviewed

    def check_settings(self) -> CheckSettings:
        assert self.layout.label is not None
        return CheckSettings(
            text=self.layout.text,
            label=self.layout.label,
            vectors=self.layout.vectors,
            verified=self.verified,
            trusted=self.trusted,
            missing_labels=self.missing_labels,
            model=self.model,
            revision=self.revision,
            seed=self.seed,
        )

    def as_training(self) -> CurateTask | PruneTask:
        """The job whose model suits this data.

        Raises:
            ValueError: There is none.
        """
        layout = self.layout
        if layout.kind == "labels" and layout.text and layout.label:
            return PruneTask(
                text=layout.text, label=layout.label, missing_labels=self.missing_labels, seconds=self.seconds
            )
        if layout.kind in ("pairs", "chats") and layout.pair:
            return CurateTask(source=layout.pair[0], target=layout.pair[1], language=None, seconds=self.seconds)
        raise ValueError(
            f"This command trains no model on {layout}. Call `hfs.compare` with your own training function."
        )


Task = CurateTask | PruneTask | AuditTask


def read_task(stored: Json, version: int) -> Task | None:
    if not stored:
        return None
    if version == 1:  # it had the training options among the others
        stored = stored | {"training": stored}
    if stored["command"] == "audit":
        return from_json(stored, AuditTask)
    return from_json(stored, CurateTask) if stored["command"] == "curate" else from_json(stored, PruneTask)
