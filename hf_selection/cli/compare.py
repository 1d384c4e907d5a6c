"""`hf-selection compare`."""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset, concatenate_datasets

import hf_selection as hfs
from hf_selection.cli.parser import training_options
from hf_selection.comparison.result import Comparison
from hf_selection.core import processes
from hf_selection.core.columns import keep_rows, with_columns
from hf_selection.core.defaults import SMALL_GENERATOR
from hf_selection.core.files import scratch_folder, write_whole
from hf_selection.core.rows import read_column
from hf_selection.generation.finetune import Finetuning, finetuning_for
from hf_selection.publishing import card, folder, manifest
from hf_selection.publishing.report import with_comparison
from hf_selection.selection.labels import CLASS, numbered
from hf_selection.selection.support import complete_pairs
from hf_selection.training.classifier import Classification, classification_for

_HELD_OUT = 0.1

Columns = dict[str, list[Any]]  # held-out rows as plain values, which hash alike in every run of the command


class Sets(NamedTuple):
    selected: Dataset
    everything: Dataset
    held_out: Dataset


def run(options: argparse.Namespace) -> list[str]:
    place = Path(options.folder)
    facts = folder.read_manifest(place)
    task = facts.task
    if not task or not (facts.removed or facts.regenerated):
        raise ValueError(
            f"{place} holds all its rows as they came, or was not written by curate or prune. "
            "There is nothing to compare."
        )
    sets, split = _load_sets(place, facts)
    if not len(sets.held_out):
        raise ValueError("No complete row is held out to evaluate on. Add a validation split to the data.")
    model, given = options.model or task.get("model"), training_options(task) | training_options(vars(options))
    if task["command"] == "curate":
        finetuning = finetuning_for(sets.everything, task["source"], task["target"], model or SMALL_GENERATOR, given)
        train = partial(_train_titles, finetuning, task["language"], sets.held_out[:])
        metric, label = "rouge1", None
    else:
        classes = 1 + max(read_column(one, CLASS).to_numpy().max(initial=0).item() for one in sets)
        classification = classification_for(sets.everything, task["text"], classes, model, given)
        train = partial(_train_classes, classification, sets.held_out[:])
        metric, label = "macro_f1", CLASS
    result = hfs.compare(
        {"selected": sets.selected},
        full=sets.everything,
        train=train,
        seeds=options.seeds,
        metric=options.metric or metric,
        label=label,
        selection_seconds={"selected": task["seconds"]},
    )
    processes.on_main(lambda: _record(place, facts, result))
    where = f"the {split} split" if split else "a held-out tenth of the rows, which the selection saw"
    return [f"Evaluated on {where} ({len(sets.held_out):,} rows).", "", *repr(result).splitlines()]


def _load_sets(place: Path, facts: manifest.Manifest) -> tuple[Sets, str | None]:
    """The complete rows of each set, and the split that is held out, if the data has one."""
    task, data = facts.task, folder.load_folder(place)
    parts = [data["train"], *([folder.load_folder(place, "removed")["train"]] if facts.removed else [])]
    if split := next((name for name in ("validation", "test") if name in data), None):
        held_out = [data[split]]
    else:
        masks = [np.random.default_rng(0).permutation(len(part)) < round(_HELD_OUT * len(part)) for part in parts]
        held_out = [_as_it_came(keep_rows(part, mask), task) for part, mask in zip(parts, masks)]
        parts = [keep_rows(part, ~mask) for part, mask in zip(parts, masks)]
    names = [task["source"], task["target"]] if task["command"] == "curate" else [*task["text"], task["label"]]
    groups = parts[:1], [_as_it_came(part, task) for part in parts], held_out
    sets = [concatenate_datasets([one.select_columns(names) for one in group]) for group in groups]
    if task["command"] == "curate":
        return Sets(*(keep_rows(one, complete_pairs(one, *names)) for one in sets)), split
    sets, _ = numbered(sets, task["label"])
    return Sets(*(keep_rows(one, read_column(one, CLASS).to_numpy() >= 0) for one in sets)), split


def _as_it_came(rows: Dataset, task: dict[str, Any]) -> Dataset:
    original = f"original_{task.get('target')}"
    return with_columns(rows, {task["target"]: read_column(rows, original)}) if original in rows.column_names else rows


def _train_titles(
    run: Finetuning, language: str | None, held_out: Columns, dataset: Dataset, seed: int, max_steps: int = -1
) -> dict[str, float]:
    with scratch_folder() as scratch:
        trainer = run.run(dataset, None, scratch, seed, max_steps, resume=False)
    written = run.predict(trainer, Dataset.from_dict(held_out))
    metric = hfs.TitleQuality(language=language)
    return metric.compute(predictions=written, references=held_out[run.target], sources=held_out[run.source])


def _train_classes(
    run: Classification, held_out: Columns, dataset: Dataset, seed: int, max_steps: int = -1
) -> dict[str, float]:
    return run.evaluate(run.run(dataset, seed, max_steps), Dataset.from_dict(held_out))


def _record(place: Path, facts: manifest.Manifest, result: Comparison) -> None:
    facts.comparison = asdict(result)
    files = {card.FILE: card.render_card(facts, folder.existing_card(place)), manifest.FILE: facts.to_bytes()}
    if (page := place / folder.REPORT).exists():
        files[folder.REPORT] = with_comparison(page.read_text("utf-8"), result).encode()
    for name, content in files.items():
        write_whole(place / name, content)
