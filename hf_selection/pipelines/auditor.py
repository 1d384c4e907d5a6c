"""The checks of `audit`, the quick ones first."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from datasets import Audio, Dataset, Image, Video

from hf_selection.checks import labels
from hf_selection.checks.duplicates import COPY, LEAK, Duplicates
from hf_selection.checks.endings import cut_short
from hf_selection.data import recipe
from hf_selection.data.columns import keep_rows, refuse_overwrite, row_ids, with_columns, with_part, with_steps
from hf_selection.data.defaults import OVERLAP
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.keys import column_keys
from hf_selection.data.rows import read_numbers
from hf_selection.data.splits import dataset_dict, splits_of, with_train
from hf_selection.data.steps import AuditStep, CheckStep, DuplicateSettings
from hf_selection.data.stored import public_name
from hf_selection.pipelines.result import Outcome, Result
from hf_selection.pipelines.sources import Loaded
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.quoting import has_text_column, quote
from hf_selection.publishing.suspects import CheckedLabels, doubt_of_evaluation
from hf_selection.publishing.tasks import AuditTask
from hf_selection.repair.relabel import relabel
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.mismatches import judge_pairs
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.support import rows_with_text

_ROWS_QUOTED = 8
_CHARACTERS = 240


class Auditor:
    """One audit. `_reasons` says which rows the safe repairs remove, whether or not they are applied.

    The slow checks leave those rows out, so that their findings are the same with `fix` and without.
    """

    def __init__(self, loaded: Loaded, task: AuditTask, on_finding: Callable[[Finding], object] | None = None) -> None:
        self._loaded = loaded
        self._task = task
        self._layout = task.layout
        self._on_finding = on_finding or (lambda finding: None)
        self._splits = splits_of(loaded.data)
        self._reasons = Reasons(len(loaded.train))
        self._findings: list[Finding] = []

    @property
    def _train(self) -> Dataset:
        return self._splits["train"]

    def run(self, call: str | None) -> Result:
        started = time.perf_counter()
        layout = self._layout
        for finding in self._loaded.findings:
            self._on_finding(finding)
        self._note("layout", len(self._train), f"Took the {len(self._train):,} rows of train for {layout}.")
        self._change_train(with_columns(self._train, row_ids(self._train)))
        shows_more = layout.vectors is not None or _has_media(self._train)
        if layout.text and not shows_more:  # otherwise rows with the same text, or with none, may show different things
            self._check_content()
            self._check_copies()
        if layout.pair and layout.kind != "pairs":
            self._check_endings(layout.pair[1])
        scored = self._train
        try:
            if layout.label is not None:
                scored = self._check_labels()
            elif layout.pair is not None:
                scored = self._check_pairs(*layout.pair)
        except NoEvidenceError as error:
            self._note("unchecked", 0, f"The {'labels' if layout.label else 'pairs'} were not checked. {error}")
        if len(self._findings) == 1:
            self._note("clean", 0, "Nothing was found.")

        reasons = self._reasons if self._task.fix else Reasons(len(self._train))
        step = AuditStep(fix=self._task.fix, removed=reasons.counts())
        task = replace(
            self._task,
            model=self._task.model and public_name(self._task.model),
            steps_before=len(recipe.steps_of(self._loaded.train)),
            seconds=round(time.perf_counter() - started, 1),
        )
        columns = QuotedColumns(layout.text, layout.label, layout.pair)
        outcome = Outcome(scored, with_steps(self._train, step), reasons, task, columns)
        data = self._train if isinstance(self._loaded.data, Dataset) else dataset_dict(self._splits)
        loaded = replace(self._loaded, data=data)
        return Result.of(loaded, outcome, self._findings, call=call)

    def _check_content(self) -> None:
        layout = self._layout
        train = self._train
        needed = [[name] for name in layout.pair or []] or [layout.text]
        if layout.kind == "preferences":
            needed = [[name] for name in layout.text[-2:]]
        for names in needed:
            self._reasons.remove(~rows_with_text(train, names), f"no {names[0]}")
        if not self._reasons.keep.any():
            raise ValueError(f"No row is complete as {layout}. Name the columns with `text=`, `source=` and `target=`.")
        self._note_rows("empty", ~self._reasons.keep, "Rows that are empty or lack a side", self._removal)
        if layout.kind == "preferences":
            chosen, rejected = (column_keys(train, name) for name in layout.text[-2:])
            is_tie = (chosen == rejected) & self._reasons.keep
            self._reasons.remove(is_tie, "the chosen answer is the rejected one")
            self._note_rows("no_preference", is_tie, "Rows that choose the answer that they reject", self._removal)

    def _check_copies(self) -> None:
        layout = self._layout
        splits = {
            name: rows for name, rows in self._splits.items() if all(has_text_column(rows, one) for one in layout.text)
        }
        settings = DuplicateSettings(text=layout.text, label=layout.label, threshold=OVERLAP)
        found = Duplicates.of(dataset_dict(splits), settings, self._task.missing_labels)
        self._splits |= found.marked(found.step())
        reasons = found.reasons(among=self._reasons.keep)
        self._reasons.adopt(np.ones(len(self._train), bool), reasons)

        def with_leader(rows: np.ndarray) -> list[str]:
            return [f"row {row}, as row {found.leaders[row]}: {text}" for row, text in zip(rows, self._quoted(rows))]

        self._note_rows("copies", reasons.rows_with(COPY), "Copies of earlier rows", self._removal, with_leader)
        by_split = {name: int(found.in_split(found.leaked, name).sum()) for name in splits if name != "train"}
        listed = " and ".join(f"{count:,} of {name}" for name, count in by_split.items() if count)
        leaks = f"Rows of train that copy evaluation rows ({listed}), and so inflate scores"
        self._note_rows("leaks", reasons.rows_with(LEAK), leaks, self._removal)
        conflicts = found.in_split(found.in_conflict, "train")
        self._note_rows(
            "conflicts", conflicts, "Rows that have a copy with another label", "They count in the label check."
        )

    def _check_endings(self, answer: str) -> None:
        is_cut = cut_short(self._train, answer)
        refuse_overwrite(self._train, ["cut_short"])
        self._change_train(with_columns(self._train, {"cut_short": is_cut}, AuditStep(columns=["cut_short"])))

        def endings(rows: np.ndarray) -> list[str]:
            texts = quote(self._train, [answer], rows, 1 << 20)
            return [f"row {row}: …{text[-_CHARACTERS // 3 :]}" for row, text in zip(rows, texts)]

        advice = "Read some, and filter by the column `cut_short`."
        self._note_rows("cut_short", is_cut & self._reasons.keep, "Answers that seem to stop short", advice, endings)

    def _check_labels(self) -> Dataset:
        """Returns the train split with the results, and with its labels as they came."""
        keep = self._reasons.keep
        data = dataset_dict(self._splits | {"train": keep_rows(self._train, keep)})
        data = labels.checked(data, labels.inspect(data, self._task.check_settings()))
        scored = with_part(self._train, splits_of(data)["train"], keep)
        if self._task.relabels:
            data = relabel(data)
        changed = splits_of(data)["train"]
        label = str(self._layout.label)
        self._splits = splits_of(data) | {"train": with_part(self._train, changed, keep, changed=[label])}

        checked = CheckedLabels.of(scored)
        assert checked is not None
        confusions = [f"{one.label} → {one.suggestion} ({one.count:,})" for one in checked.confusions(3)]
        advice = "A mistake that was made throughout shows only by verdicts: give a hundred in `hf-selection review`."
        if self._task.relabels:
            advice = f"Rows relabelled: {np.count_nonzero(read_numbers(changed, 'relabelled')):,}. "
            advice += "" if self._task.verified else "For the rest, go through a hundred with `hf-selection review`."
        if checked.count:
            what = "Tags" if checked.is_tags else "Labels"
            summary = f"{what} that are likely wrong: {checked.count:,}, most often {', '.join(confusions)}. {advice}"
            self._note("suspect_labels", checked.count, summary.strip(), list(map(str, checked.worst(_ROWS_QUOTED))))
        step = recipe.maker_of(scored, "label_error")
        if isinstance(step, CheckStep) and step.estimate is not None:
            self._note("estimate", step.estimate.rows, str(step.estimate))
        for name, rows in self._splits.items():
            if name not in ("train", self._task.trusted) and (finding := doubt_of_evaluation(name, rows)):
                self._note(finding.kind, finding.count, finding.summary)
        return scored

    def _check_pairs(self, source: str, target: str) -> Dataset:
        keep = self._reasons.keep
        recall = RougeRecall(source, target, idf=True)
        judged = judge_pairs(keep_rows(self._train, keep), recall, self._task.seed, self._task.model)
        support = judged.support
        self._change_train(with_part(self._train, judged.scored, keep))
        is_mismatched = np.zeros(len(keep), bool)
        if support.mismatched:
            is_mismatched[keep] = ~support.rows_passing(judged.scored)
        self._reasons.remove(is_mismatched, support.failure)
        summary = f"Pairs that seem mismatched ({support.failure}, judged {judged.reason})"
        scores = read_numbers(self._train, support.column)
        self._note_rows("mismatched", is_mismatched, summary, self._removal, order=scores)
        return self._train

    @property
    def _removal(self) -> str:
        return "They were removed." if self._task.fix else "`--fix` removes them."

    def _change_train(self, train: Dataset) -> None:
        self._splits = splits_of(with_train(dataset_dict(self._splits), train))

    def _quoted(self, rows: np.ndarray) -> list[str]:
        return quote(self._train, list(self._layout.pair or self._layout.text), rows, _CHARACTERS)

    def _note_rows(
        self,
        kind: str,
        found: np.ndarray,
        what: str,
        advice: str,
        describe: Callable[[np.ndarray], list[str]] | None = None,
        order: np.ndarray | None = None,
    ) -> None:
        """A finding about the rows of train where `found` is true, if any. The lowest by `order` are quoted."""
        rows = np.flatnonzero(found)
        if not len(rows):
            return
        worst = (rows if order is None else rows[np.argsort(order[rows], kind="stable")])[:_ROWS_QUOTED]
        details = (
            describe(worst) if describe else [f"row {row}: {text}" for row, text in zip(worst, self._quoted(worst))]
        )
        self._note(kind, len(rows), f"{what}: {len(rows):,}. {advice}", details)

    def _note(self, kind: str, count: int, summary: str, details: list[str] | None = None) -> None:
        self._findings.append(Finding(kind, count, summary, details or []))
        self._on_finding(self._findings[-1])


def _has_media(dataset: Dataset) -> bool:
    features = (getattr(feature, "feature", feature) for feature in dataset.features.values())  # lists of them too
    return any(isinstance(feature, Image | Audio | Video) for feature in features)
