"""What happened to a dataset, as `recipe.json` stores it and the card and the report tell it."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from datasets import Dataset, DatasetDict

from hf_selection import __version__
from hf_selection.comparison.result import Comparison
from hf_selection.data import recipe
from hf_selection.data.splits import splits_of, train_split
from hf_selection.data.steps import GenerateStep, RelabelStep, SelectStep, Step
from hf_selection.data.stored import check_format, from_json, to_json
from hf_selection.publishing.accounting import Accounting, Fate, generated_rows, relabelled_counts
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import leak_counts
from hf_selection.publishing.tasks import AuditTask, PruneTask, Task, read_task
from hf_selection.selection.replay import removal_counts

FORMAT = 2
SCORES = {  # what each score column means
    "rouge_recall": "The share of the target's tokens that its source holds.",
    "entailment": "The probability that the source entails the target.",
    "similarity": "The cosine of the source's and the target's vectors.",
    "source_gain": "How much lower the target's loss is with its source than without.",
    "label_error": "The probability that the label is wrong.",
    "tfidf": "The mean TF-IDF weight of the row's tokens.",
    "covariance": "The row's mean covariance with the others of its mini-batch.",
    "confidence": "The mean probability that the model gave the right answer during training.",
    "variability": "The standard deviation of that probability.",
    "margin": "How far the right answer led the best other one. Below 0, the model preferred another.",
    "forgetting_events": "How often the row went from right to wrong.",
    "loss": "The row's mean loss during training.",
}


@dataclass(kw_only=True)
class Stored:
    """The fields of a manifest whose types JSON can tell by itself.

    Attributes:
        kept: The rows of the result's train split that are as they came.
        moved: The rows that went from train to another split.
        removed: By reason.
        leaked: For each other split, its rows that have a copy in train.
        unrecorded: Score columns that no step accounts for.
        license_is_stated: Whether the user gave the licence, as against its being found with the source.
        command, call: The command line or the Python that ran the job, if one of them did.
        data_files: By config, then by split.
        files: All that we wrote, and so all that we may replace.
    """

    rows_in: int | None
    kept: int
    regenerated: int
    relabelled_by_model: int = 0
    relabelled_by_person: int = 0
    moved: int = 0
    leaked: dict[str, int] = field(default_factory=dict)
    removed: dict[str, int]
    splits: dict[str, int]
    unrecorded: list[str]
    source: str | None = None
    license: str | None = None
    license_is_stated: bool = False
    command: str | None = None
    call: str | None = None
    comparison: Comparison | None = None
    data_files: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    version: str = __version__


@dataclass(kw_only=True)
class Manifest(Stored):
    steps: list[Step]
    task: Task | None = None
    format: int = FORMAT

    @classmethod
    def of(
        cls,
        data: Dataset | DatasetDict,
        accounting: Accounting | None,
        comparison: Comparison | None,
        columns: QuotedColumns | None = None,
    ) -> Self:
        """The account of a result. Without `accounting`, it knows only of the removals that were recorded."""
        train = train_split(data)
        steps = recipe.steps_of(train)
        if accounting is None:
            removed = removal_counts(steps, None)
        else:
            removed = removal_counts(recipe.steps_since(accounting.full, train), accounting.count(Fate.REMOVED))
        regenerated = int(generated_rows(train).sum())
        recorded_columns = {name for step in steps for name in step.columns}
        by_model, by_person = relabelled_counts(train)
        return cls(
            rows_in=None if accounting is None else len(accounting.full),
            kept=len(train) - regenerated - by_model - by_person,
            relabelled_by_model=by_model,
            relabelled_by_person=by_person,
            leaked=leak_counts(data, (columns or QuotedColumns()).content(train, steps)),
            regenerated=regenerated,
            moved=0 if accounting is None else accounting.count(Fate.MOVED),
            removed=removed,
            splits={name: len(split) for name, split in splits_of(data).items()},
            steps=steps,
            unrecorded=[name for name in SCORES if name in train.column_names and name not in recorded_columns],
            source=_hub_source(train),
            license=train.info.license or None,
            comparison=comparison,
        )

    @classmethod
    def read(cls, file: Path) -> Self:
        """A manifest in any format so far.

        Raises:
            ValueError: The file is not ours, or is of a newer release.
        """
        try:
            stored = json.loads(file.read_bytes())
            is_ours = {"format", "data_files"} <= stored.keys()
        except ValueError, AttributeError:
            is_ours = False
        if not is_ours:
            raise ValueError(f"{file} was not written by hf_selection. Use another folder.")
        version = stored["format"]
        check_format(version, FORMAT, str(file))
        steps = recipe.read_steps(stored["steps"], version)
        return cls(**vars(from_json(stored, Stored)), steps=steps, task=read_task(stored["task"], version))

    def to_bytes(self) -> bytes:
        return (to_json(self, indent=2) + "\n").encode()

    def state_license(self, license: str | None) -> None:
        """Set the licence that the user gave, if any."""
        if license:
            self.license = license
            self.license_is_stated = True

    def counts(self) -> list[tuple[str, int]]:
        """What became of the rows. The reasons for removal are apart, in `removed`."""
        could_regenerate = not isinstance(self.task, PruneTask | AuditTask)
        counts = {
            "rows in": self.rows_in,
            "kept": self.kept,
            "regenerated": self.regenerated if self.regenerated or could_regenerate else None,
            "relabelled by a model": self.relabelled_by_model or None,
            "relabelled by a person": self.relabelled_by_person or None,
            "moved to other splits": self.moved or None,
            "removed": sum(self.removed.values()),
        }
        return [(name, count) for name, count in counts.items() if count is not None]

    def code(self) -> str:
        """Python that does the same again."""
        return self.call or recipe.as_code(self.steps)

    @property
    def relabelled(self) -> int:
        return self.relabelled_by_model + self.relabelled_by_person

    @property
    def relabelling(self) -> RelabelStep | None:
        return recipe.last_of(self.steps, RelabelStep)

    @property
    def generations(self) -> list[GenerateStep]:
        return [step for step in self.steps if isinstance(step, GenerateStep)]

    @property
    def mismatch_estimates(self) -> list[float]:
        cuts = [step for step in self.steps if isinstance(step, SelectStep | GenerateStep)]
        return [step.mismatched for step in cuts if step.mismatched is not None]


def _hub_source(dataset: Dataset) -> str | None:
    found = (re.match(r"hf://datasets/([^@]+)@", url) for url in dataset.info.download_checksums or {})
    return next((match[1] for match in found if match), None)
