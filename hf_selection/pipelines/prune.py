"""The job behind the command `prune`: keep the labelled rows most worth training on, and list suspect labels."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from datasets import Dataset

from hf_selection.data import defaults, steps
from hf_selection.data.columns import with_steps
from hf_selection.data.defaults import Direction, TrackedMethod, UntrackedMethod
from hf_selection.data.errors import NoEvidenceError
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.labelled import Labelled, check_text_columns, read_options
from hf_selection.pipelines.result import Outcome, Result
from hf_selection.pipelines.sources import DataSource, load
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.quoting import clipped
from hf_selection.publishing.tasks import PruneTask
from hf_selection.publishing.views import suspect_rows
from hf_selection.runtime import cache
from hf_selection.scores.covariance import Covariance
from hf_selection.scores.score import score
from hf_selection.scores.tfidf import Tfidf
from hf_selection.selection.prune import check_settings, selection_by_training
from hf_selection.selection.reasons import Selection
from hf_selection.selection.select import selection_by_score

_SUSPECTS_LISTED = 10
_CLASSES_LISTED = 100


@dataclass(frozen=True, kw_only=True)
class PruneJobSettings:
    """What decides the result of the job.

    Attributes:
        fraction: Of the rows that have a text and a label.
        keep: Which end of "covariance" or "tfidf" stays.
        training: Of the tracked run. Its model also embeds for "covariance".
    """

    text: list[str]
    label: str
    missing_labels: list[str] = field(default_factory=list)
    fraction: float | None = None
    method: TrackedMethod | UntrackedMethod = "soft"
    keep: Direction | None = None
    seed: int = 0
    training: TrainingOptions = field(default_factory=TrainingOptions)

    def __post_init__(self) -> None:
        check_text_columns(self.text)
        if self.keep and self.method not in ("covariance", "tfidf"):
            raise ValueError("`keep=` is for the methods covariance and tfidf.")
        tracked = self.tracked_settings(self.label)
        if tracked is not None:
            check_settings(tracked)
        elif self.training.tunes_training:
            raise ValueError(f"`method={self.method!r}` trains nothing, so it takes no training options.")
        if "forgotten" in self.method and (self.training.epochs or 2) <= 1.5:
            raise ValueError(f"`method={self.method!r}` counts flips between epochs. Give `epochs=2` or more.")

    @property
    def fraction_in_force(self) -> float | None:
        decides_by_itself = self.method in ("clean", "forgotten")
        return defaults.FRACTION if self.fraction is None and not decides_by_itself else self.fraction

    def tracked_settings(self, label: str) -> steps.PruneSettings | None:
        """The settings for `prune`, if the method needs a tracked run."""
        for method in get_args(TrackedMethod):
            if method == self.method:
                return steps.PruneSettings(fraction=self.fraction_in_force, label=label, method=method, seed=self.seed)
        return None


def prune_data(
    data: DataSource,
    settings: PruneJobSettings,
    *,
    encoding: str = "utf-8",
    columns: list[str] | None = None,
    config: str | None = None,
) -> Result:
    """Remove the rows without a text or a label, and prune the rest within each class.

    Raises:
        ValueError: The data cannot be read, its labels are no classes, or too few rows would stay.
    """
    loaded = load(data, read_options(settings.text, settings.label, encoding, columns), config)
    started = time.perf_counter()
    labelled = Labelled.of(loaded, settings.text, settings.label, settings.missing_labels)
    _check_fraction(labelled, settings.fraction_in_force)
    tracked_settings = settings.tracked_settings(labelled.label)
    training = TrainingOptions()
    if tracked_settings is None:
        rows, selection = _select_without_training(labelled, settings)
    else:
        rows, training = _tracked_and_checked(labelled, settings)
        selection = selection_by_training(rows, tracked_settings)
    reasons = labelled.reasons()
    reasons.adopt(labelled.usable, selection.reasons)
    if not reasons.keep.any():
        raise ValueError(
            f"Method {settings.method!r} would keep no row. Train for more `epochs=`, or use the default method."
        )

    task = PruneTask(
        text=labelled.text,
        label=labelled.label,
        missing_labels=settings.missing_labels,
        seconds=round(time.perf_counter() - started, 1),
        training=training,
    )
    measured = with_steps(labelled.all_rows(rows), selection.step)
    findings = [_classes(labelled, reasons.keep)]
    if tracked_settings is not None:
        findings.append(_suspects(labelled, rows))
    outcome = Outcome(measured, measured, reasons, task, QuotedColumns(labelled.text, labelled.label))
    return Result.of(loaded, outcome, findings)


def _tracked_and_checked(labelled: Labelled, settings: PruneJobSettings) -> tuple[Dataset, TrainingOptions]:
    """The usable rows with the columns that `prune` reads, and the training options that were in force.

    A draw that favours hard rows would favour systematic label errors too, which only `check_labels` finds.
    """
    from hf_selection.checks.labels import COLUMNS, check_labels
    from hf_selection.pipelines.track import tracked_rows

    with cache.job():
        rows, run = tracked_rows(labelled, settings.training, settings.seed, settings.missing_labels)
        can_embed = run.model.is_sentence_encoder and not run.is_sharded
        is_checked = any(name in rows.column_names for name in COLUMNS)
        if settings.fraction_in_force is not None and can_embed and not is_checked:
            with contextlib.suppress(NoEvidenceError):
                rows = check_labels(
                    rows,
                    labelled.text,
                    labelled.label,
                    missing_labels=settings.missing_labels,
                    model=run.model.name,
                    seed=settings.seed,
                )
    return rows, run.options()


def _check_fraction(labelled: Labelled, fraction: float | None) -> None:
    rows = int(labelled.usable.sum())
    if fraction is None or round(fraction * rows) >= labelled.class_count:
        return
    loss = "Nothing would be left" if round(fraction * rows) == 0 else "Some classes would vanish"
    raise ValueError(
        f"{loss} of the {rows:,} rows with a text and a label, which are in {labelled.class_count:,} classes. "
        "Raise `fraction=`, or check `text=` and `label=`."
    )


def _select_without_training(labelled: Labelled, settings: PruneJobSettings) -> tuple[Dataset, Selection]:
    rows = labelled.usable_rows()
    by: Literal["tfidf", "covariance_rank"] | None = None
    if settings.method == "tfidf":
        rows = score(rows, Tfidf(labelled.text))
        by = "tfidf"
    elif settings.method == "covariance":
        rows = score(rows, Covariance(labelled.text, model=settings.training.model or defaults.MULTILINGUAL_ENCODER))
        by = "covariance_rank"
    select_settings = steps.SelectSettings(
        by=by,
        fraction=settings.fraction_in_force,
        keep=settings.keep or "lowest",
        label=labelled.label,
        seed=settings.seed,
    )
    return rows, selection_by_score(rows, select_settings)


def _classes(labelled: Labelled, keep: np.ndarray) -> Finding:
    labels = labelled.labels
    before = labels.take(labelled.usable).counts()
    after = labels.take(keep).counts()
    by_size = np.argsort(-before, kind="stable")[: labelled.class_count]
    lines = [f"{clipped(labels.names[one], 60)}: {before[one]:,} in, {after[one]:,} kept" for one in by_size]
    if len(lines) > _CLASSES_LISTED:
        half = _CLASSES_LISTED // 2
        lines = [*lines[:half], f"({len(lines) - _CLASSES_LISTED:,} more)", *lines[-half:]]
    if "-1" in labels.names:
        lines.append("If -1 stands for no label, say so with --missing-labels -1.")
    return Finding("classes", labelled.class_count, f"{labelled.class_count:,} classes:", lines)


def _suspects(labelled: Labelled, tracked: Dataset) -> Finding:
    count, lowest = suspect_rows(tracked, labelled.labels.take(labelled.usable), labelled.text, _SUSPECTS_LISTED)
    positions = np.flatnonzero(labelled.usable)
    lines = [f"{positions[one.row]:>5} {one.margin:>7.2f}  {one.label}  {one.text[:100]}" for one in lowest]
    summary = f"{count:,} suspect labels. The lowest margins (row, margin, label, text):"
    return Finding("suspect_labels", count, summary, lines)
