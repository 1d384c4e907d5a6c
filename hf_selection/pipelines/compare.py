"""The job behind the command `compare`: train on an output folder and its controls, and add the verdict to it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from datasets import Dataset, concatenate_datasets

from hf_selection.comparison.compare import compare
from hf_selection.comparison.result import Comparison
from hf_selection.data import recipe
from hf_selection.data.columns import keep_rows, with_columns
from hf_selection.data.defaults import THRESHOLD
from hf_selection.data.fields import holders_of
from hf_selection.data.labels import encode_labels
from hf_selection.data.rows import Rows, read_column
from hf_selection.models.classification import Classification, classification_for
from hf_selection.models.finetuning import Finetuning, finetuning_for
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.labelled import CLASS
from hf_selection.publishing import folder as output
from hf_selection.publishing.findings import leaked_rows
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.report import with_comparison
from hf_selection.publishing.suspects import doubt_of_evaluation
from hf_selection.publishing.tasks import AuditTask, CurateTask, PruneTask
from hf_selection.repair.regeneration import best_candidates
from hf_selection.repair.relabel import with_original_labels
from hf_selection.repair.targets import original_column
from hf_selection.runtime import processes
from hf_selection.scores.metric import TitleQuality
from hf_selection.scores.pairs import Judge
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.support import Support, complete_pairs, rows_with_text
from hf_selection.text.arrays import as_text

_HELD_OUT_FRACTION = 0.1
_MASKED = "hf_selection_masked"  # a column that marks the set to be trained on with masking
Task = CurateTask | PruneTask


@dataclass(frozen=True)
class Sets:
    """The rows to train on and to evaluate on.

    Attributes:
        everything: The train split as it came.
        split: The one that is held out, or None for a part of train.
    """

    selected: Dataset
    everything: Dataset
    held_out: Dataset
    split: str | None
    classes: int = 0
    caveats: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FolderComparison:
    comparison: Comparison
    split: str | None
    held_out_rows: int

    def lines(self) -> list[str]:
        where = f"the {self.split} split" if self.split else "a held-out tenth of the rows, which the selection saw"
        return [f"Evaluated on {where} ({self.held_out_rows:,} rows).", "", *repr(self.comparison).splitlines()]


def compare_folder(
    folder: Path, options: TrainingOptions, seeds: int, metric: str | None, candidates: int = 1
) -> FolderComparison:
    """Compare the selection in an output folder with its controls, and add the result to its card and report.

    Args:
        options: Those that differ from the job that wrote the folder.
        candidates: The beams from which each title is chosen, as regeneration chooses. 1 takes the best beam.

    Raises:
        ValueError: The folder holds no selection, or nothing is left to evaluate on.
    """
    manifest = output.read_manifest(folder)
    masks = isinstance(manifest.task, CurateTask) and manifest.task.masks
    if manifest.task is None or not (manifest.removed or manifest.regenerated or manifest.relabelled or masks):
        raise ValueError(
            f"{folder} holds all its rows as they came, or was not written by a job. There is nothing to compare."
        )
    task = manifest.task.as_training() if isinstance(manifest.task, AuditTask) else manifest.task
    processes.run_on_main(f"check {folder}", lambda: output.check_writable(folder))
    sets = _load_sets(folder, manifest, task)
    options = options.over(task.training)
    train: Callable[..., dict[str, float]]
    if isinstance(task, CurateTask):
        finetuning = finetuning_for(sets.everything, task.source, task.target, options)
        train = partial(_train_writer, replace(finetuning, language=task.language), candidates, sets.held_out)
        if masks:
            sets = replace(sets, selected=with_columns(sets.selected, {_MASKED: np.ones(len(sets.selected), bool)}))
    else:
        classification = classification_for(sets.everything, task.text, CLASS, sets.classes, options)
        train = partial(_train_classifier, classification, sets.held_out)
    comparison = compare(
        {"selected": sets.selected},
        full=sets.everything,
        train=train,
        seeds=seeds,
        metric=metric or ("rouge1" if isinstance(task, CurateTask) else "macro_f1"),
        label=CLASS if isinstance(task, PruneTask) else None,
        selection_seconds={"selected": task.seconds},
    )
    comparison.caveats = sets.caveats
    processes.run_on_main(f"record {folder}", lambda: _record(folder, replace(manifest, comparison=comparison)))
    return FolderComparison(comparison, sets.split, len(sets.held_out))


def _load_sets(folder: Path, manifest: Manifest, task: Task) -> Sets:
    """With the first split held out that can tell models apart. One with hidden labels, all -1, cannot."""
    data = output.load_folder(folder)
    parts = [data["train"]]
    if manifest.removed:
        parts.append(output.load_folder(folder, "removed")["train"])
    for split in ("validation", "test"):
        if split in data:
            sets = _usable(parts, [data[split]], split, task)
            if _can_evaluate(sets):
                doubt = doubt_of_evaluation(split, data[split])
                return replace(sets, caveats=[*sets.caveats, *([doubt.summary] if doubt else [])])
    masks = [np.random.default_rng(0).permutation(len(part)) < round(_HELD_OUT_FRACTION * len(part)) for part in parts]
    held_out = [_as_it_came(keep_rows(part, mask), task) for part, mask in zip(parts, masks)]
    sets = _usable([keep_rows(part, ~mask) for part, mask in zip(parts, masks)], held_out, None, task)
    if not _can_evaluate(sets):
        raise ValueError(
            "There are too few complete rows to evaluate on: labelled ones must be of two classes or more. "
            "Add a validation split to the data."
        )
    if manifest.relabelled:
        caveat = (
            "The held-out labels are those of train as they came, and so are in doubt themselves. They favour a model "
            "that learned their mistakes. Add a validation split with labels that you trust."
        )
        return replace(sets, caveats=[*sets.caveats, caveat])
    return sets


def _usable(parts: list[Dataset], held_out: list[Dataset], split: str | None, task: Task) -> Sets:
    """The complete rows of each set. The first of the train split's `parts` is the one that was selected."""
    names = [task.source, task.target] if isinstance(task, CurateTask) else [*task.text, task.label]
    holders = list(dict.fromkeys(one for name in names for one in holders_of(parts[0].data.schema, name)))
    groups = parts[:1], [_as_it_came(part, task) for part in parts], held_out
    sets = [concatenate_datasets([rows.select_columns(holders) for rows in group]) for group in groups]
    [leaked] = leaked_rows(sets[1], sets[2:], names if isinstance(task, CurateTask) else task.text)
    sets[2] = keep_rows(sets[2], ~leaked)
    caveats = [f"Held-out rows left out as they have a copy in train: {leaked.sum():,}."] if leaked.any() else []
    if isinstance(task, CurateTask):
        selected, everything, held = (keep_rows(rows, complete_pairs(rows, *names)) for rows in sets)
        return Sets(selected, everything, held, split, caveats=caveats)
    encoded = encode_labels(sets, task.label, task.missing_labels)
    is_learnable = np.append(encoded[1].counts() > 0, False)  # by class; the last entry is for no label
    selected, everything, held = (
        keep_rows(
            with_columns(rows, {CLASS: labels.classes}), is_learnable[labels.classes] & rows_with_text(rows, task.text)
        )
        for rows, labels in zip(sets, encoded)
    )
    return Sets(selected, everything, held, split, len(encoded[0].names), caveats)


def _can_evaluate(sets: Sets) -> bool:
    if CLASS in sets.held_out.column_names:
        return len(np.unique(read_column(sets.held_out, CLASS).to_numpy())) > 1
    return len(sets.held_out) > 0


def _as_it_came(rows: Dataset, task: Task) -> Dataset:
    name = task.label if isinstance(task, PruneTask) else task.target
    if original_column(name) not in rows.column_names or recipe.maker_of(rows, original_column(name)) is None:
        return rows
    if isinstance(task, PruneTask):
        return with_original_labels(rows, name)
    return with_columns(rows, {name: read_column(rows, original_column(name))})


def _train_writer(
    run: Finetuning, candidates: int, held_out: Dataset, dataset: Dataset, seed: int, max_steps: int = -1
) -> dict[str, float]:
    model = replace(run, masks=_MASKED in dataset.column_names).run(dataset, None, seed, max_steps)
    recall = Judge.of(RougeRecall(run.source, run.target, language=run.language), held_out)
    generator = run.generator(model, held_out, candidates=candidates)
    best = best_candidates(generator, Rows.of(held_out, [run.source]), Support(recall, "rouge_recall", THRESHOLD))
    metrics = TitleQuality(language=run.language).compute(
        predictions=best.targets[run.target].to_pylist(),
        references=as_text(read_column(held_out, run.target)).to_pylist(),
        sources=as_text(read_column(held_out, run.source)).to_pylist(),
    )
    assert metrics is not None
    return metrics


def _train_classifier(
    run: Classification, held_out: Dataset, dataset: Dataset, seed: int, max_steps: int = -1
) -> dict[str, float]:
    return run.evaluate(run.run(dataset, seed, max_steps), held_out)


def _record(folder: Path, manifest: Manifest) -> None:
    assert manifest.comparison is not None
    with output.drafting(folder, manifest) as draft:
        report = folder / output.REPORT
        if report.exists():
            page = with_comparison(report.read_text("utf-8"), manifest.comparison)
            (draft / output.REPORT).write_text(page, encoding="utf-8")
