"""`Result`: what a whole job gives."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from datasets import Dataset, DatasetDict

from hf_selection.data import recipe
from hf_selection.data.columns import keep_rows
from hf_selection.data.splits import train_split, with_train
from hf_selection.data.steps import keywords
from hf_selection.pipelines.sources import Loaded
from hf_selection.publishing import folder as output
from hf_selection.publishing.accounting import Accounting
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import Finding, leak_findings
from hf_selection.publishing.licenses import check_license
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.tasks import AuditTask, Task
from hf_selection.runtime import processes
from hf_selection.selection.reasons import Reasons

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_REPORTED = ("leaks", "scorer")  # the other findings of `curate` and `prune` have sections of their own


@dataclass(frozen=True)
class Outcome:
    """What a job did to the train split, with no row removed yet.

    Attributes:
        scored: The rows as they came, with their scores.
        changed: The rows as they now stand.
        reasons: Why each row goes, if it does.
    """

    scored: Dataset
    changed: Dataset
    reasons: Reasons
    task: Task
    columns: QuotedColumns


@dataclass(frozen=True, repr=False)
class Result:
    """What a whole job gives. Print it for the counts and the findings.

    Attributes:
        data: The rows that stay. It is a `Dataset` if the job was given one, and else has the splits of the input.
        removed: The other rows of the train split, each with its `reason`.
        findings: What the job noticed, each with a `kind`, a `count`, a `summary` and `details`.
        model: The model that was trained on `data`, if the job trains one.
        tokenizer: Its tokenizer.
    """

    data: Dataset | DatasetDict
    removed: Dataset
    findings: list[Finding]
    model: "PreTrainedModel | None"
    tokenizer: "PreTrainedTokenizerBase | None"
    _manifest: Manifest = field(kw_only=True)
    _accounting: Accounting = field(kw_only=True)
    _columns: QuotedColumns = field(kw_only=True)
    _input_path: Path | None = field(kw_only=True)

    @classmethod
    def of(
        cls,
        loaded: Loaded,
        outcome: Outcome,
        findings: list[Finding],
        model: "PreTrainedModel | None" = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        call: str | None = None,
    ) -> Result:
        """Remove the rows that have a reason to go, and account for all.

        Args:
            call: The Python that ran the job on `dataset`.
        """
        reasons = outcome.reasons
        kept = keep_rows(outcome.changed, reasons.keep)
        data = kept if isinstance(loaded.data, Dataset) else with_train(loaded.data, kept)
        accounting = Accounting.by_position(outcome.scored, outcome.changed, reasons.keep)
        manifest = Manifest.of(data, accounting, None, outcome.columns)
        manifest.removed = reasons.counts()
        manifest.task = outcome.task
        manifest.source = loaded.name or manifest.source
        manifest.license = loaded.license or manifest.license
        if call is not None:
            count = outcome.task.steps_before if isinstance(outcome.task, AuditTask) else None
            manifest.call = f"{recipe.as_code(recipe.steps_of(loaded.train)[:count])}\n{call}"
        if not any(finding.kind == "leaks" for finding in findings):
            findings = [*findings, *leak_findings(manifest.leaked)]
        return cls(
            data,
            reasons.removed_rows(outcome.changed),
            [*loaded.findings, *findings],
            model,
            tokenizer,
            _manifest=manifest,
            _accounting=accounting,
            _columns=outcome.columns,
            _input_path=loaded.path,
        )

    def save(self, folder: str | Path, *, license: str | None = None, command: str | None = None) -> None:
        """Write the data, the removed rows, the card, the recipe, the report and the model, as the commands do.

        The folder is replaced whole or not at all. Your other files there, and your own text in the card, stay.

        Args:
            folder: A new or empty folder, or one that an earlier job wrote.
            license: The data's licence, for the card, if the source does not state it.
            command: The command line that ran the job, for the card to show instead of Python.

        Raises:
            ValueError: The folder holds files that would be lost, or the Hub knows no such licence.
        """
        check_destination(self._input_path, Path(folder), license)
        manifest = replace(self._manifest, data_files={}, files=[], command=command)
        manifest.state_license(license)
        processes.run_on_main(f"save {folder}", lambda: self._write(Path(folder), manifest))

    def _write(self, folder: Path, manifest: Manifest) -> None:
        from hf_selection.publishing.report import render_report

        with output.drafting(folder, manifest) as draft:
            output.write_dataset(draft, manifest, self.data, self.removed)
            findings = [one for one in self.findings if isinstance(manifest.task, AuditTask) or one.kind in _REPORTED]
            page = render_report(manifest, train_split(self.data), self._accounting, self._columns, findings)
            (draft / output.REPORT).write_text(page, encoding="utf-8")
            if self.model is not None and self.tokenizer is not None:
                self.model.save_pretrained(draft / output.MODEL)
                self.tokenizer.save_pretrained(draft / output.MODEL)

    def lines(self, most_details: int | None = None) -> list[str]:
        """The summary that the commands print."""
        lines = self.count_lines()
        for finding in self.findings:
            lines += ["", *finding.lines(most_details)]
        return lines

    def count_lines(self) -> list[str]:
        removed = self._manifest.removed
        counts = [*self._manifest.counts(), *((f"  {reason}", count) for reason, count in removed.items())]
        width = max(len(name) for name, _ in counts)
        lines = [f"{name:<{width}} {count:>9,}" for name, count in counts]
        if not removed:
            lines.append('Nothing was removed, so there is no config "removed".')
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def check_destination(data: Path | None, folder: Path, license: str | None) -> None:
    """Refuse, before any work, what `Result.save` would refuse."""
    check_license(license)
    if data is not None and data.exists() and data.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{data} lies in {folder}, where the result would replace it. Choose another folder.")
    processes.run_on_main(f"check {folder}", lambda: output.check_writable(folder))


def call_code(name: str, arguments: dict[str, object]) -> str:
    return f"result = hfs.{name}(dataset, {keywords(arguments)})"
