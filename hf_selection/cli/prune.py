"""`hf-selection prune`."""

import argparse

import numpy as np
import pyarrow as pa
from datasets import Dataset

import hf_selection as hfs
from hf_selection.cli.job import Job, started
from hf_selection.cli.parser import TRACKING_METHODS, training_options
from hf_selection.core import defaults, recipe
from hf_selection.core.columns import keep_rows, refuse_overwrite, row_ids, with_columns
from hf_selection.core.rows import read_column
from hf_selection.publishing.views import suspect_rows
from hf_selection.selection.labels import CLASS, numbered
from hf_selection.selection.prune import check_method, reasons_to_prune
from hf_selection.selection.support import rows_with_text

_POSITION = "hf_selection_position"
_SUSPECTS_PRINTED = 10


def run(options: argparse.Namespace) -> list[str]:
    tracked, wanted = options.method in TRACKING_METHODS, options.text or ["text"]
    fraction = options.fraction
    if fraction is None and options.method not in ("clean", "forgotten"):
        fraction = defaults.FRACTION
    _check(options, wanted, fraction)
    with started(options, [*wanted, options.label]) as job:
        text, label = [job.column(name, "--text") for name in wanted], job.column(options.label, "--label", text=False)
        (rows,), classes = numbered([job.train], label)
        reasons = _unusable(rows, text, label, fraction)
        usable = reasons == ""
        rows = keep_rows(with_columns(rows, row_ids(rows) | {_POSITION: np.arange(len(rows))}), usable)
        job.task |= {"text": text, "label": label}
        if tracked:
            rows = _track(job, rows, text, classes)
            reasons[usable], step = reasons_to_prune(rows, fraction, CLASS, options.method, options.seed)
        else:
            rows, reasons[usable], step = _filter(options, rows, text, fraction)
        if not (reasons == "").any():
            raise ValueError(
                f"Method {options.method!r} would keep no row. Train for more --epochs, or use the default method."
            )
        step["settings"]["label"] = label
        job.stop_clock()
        every = _all_rows(job.train, rows, usable, step)
        lines = job.finish(every, reasons, scored=every, text=text, label=label)
        return [*lines, *_suspect_lines(rows, np.flatnonzero(usable), text, label)] if tracked else lines


def _check(options: argparse.Namespace, text: list[str], fraction: float | None) -> None:
    if len(text) > 2:
        raise ValueError("--text takes one column, or two for pairs.")
    if options.keep and options.method not in ("covariance", "tfidf"):
        raise ValueError("--keep is for --method covariance and tfidf.")
    if options.method in TRACKING_METHODS:
        check_method(options.method, fraction, options.label)
    elif training_options(vars(options)):
        raise ValueError(f"--method {options.method} trains nothing, so it takes no training options.")
    if "forgotten" in options.method and options.epochs is not None and options.epochs <= 1.5:
        raise ValueError(f"--method {options.method} counts flips between epochs. Give --epochs 2 or more.")


def _unusable(rows: Dataset, text: list[str], label: str, fraction: float | None) -> np.ndarray:
    """Why each row cannot be trained on, or "". Refuses when the others are too few, or hold no classes."""
    labels = read_column(rows, CLASS).to_numpy()
    has_text = np.any([rows_with_text(rows, name) for name in text], axis=0)
    usable = has_text & (labels >= 0)
    if not usable.any() or (fraction is not None and round(fraction * usable.sum()) == 0):
        raise ValueError(
            f"Nothing would be left of the {usable.sum()} rows with a text and a label. "
            "Check --text, --label and --fraction."
        )
    if not 2 <= (classes := len(np.unique(labels[usable]))) < max(3, usable.sum()):
        raise ValueError(
            f"Column {label!r} has {classes} distinct values in {usable.sum()} rows, which are not classes to "
            "learn. Check --label."
        )
    return np.array(["", f"no {text[0]}", f"no {label}"], object)[np.select([usable, ~has_text], [0, 1], 2)]


def _track(job: Job, rows: Dataset, text: list[str], classes: int) -> Dataset:
    from hf_selection.training.classifier import classification_for
    from hf_selection.training.totals import COLUMNS

    refuse_overwrite(rows, COLUMNS.names)
    options, forgetting = job.options, hfs.ForgettingCallback()
    classification = classification_for(rows, text, classes, options.model, training_options(vars(options)))
    job.task = classification.settings() | job.task
    job.checkpoints.append(classification.folder_for(options.seed, rows))
    classification.run(rows, options.seed, callbacks=[forgetting], folder=job.checkpoints[-1])
    return forgetting.add_columns(rows)


def _suspect_lines(rows: Dataset, positions: np.ndarray, text: list[str], label: str) -> list[str]:
    count, lowest = suspect_rows(rows, read_column(rows, CLASS).to_numpy(), text, label, _SUSPECTS_PRINTED)
    lines = [f"{positions[one['row']]:>7} {one['margin']:>7.2f}  {one['label']}  {one['text'][:100]}" for one in lowest]
    return ["", f"{count:,} suspect labels. The lowest margins (row, margin, label, text):", *lines]


def _filter(
    options: argparse.Namespace, rows: Dataset, text: list[str], fraction: float | None
) -> tuple[Dataset, np.ndarray, recipe.Step]:
    by = None
    if options.method == "tfidf":
        rows, by = hfs.score(rows, hfs.Tfidf(text)), "tfidf"
    elif options.method == "covariance":
        scorer = hfs.Covariance(text, model=options.model or defaults.MULTILINGUAL_ENCODER)
        rows, by = hfs.score(rows, scorer), "covariance_rank"
    kept = hfs.select(rows, by, fraction=fraction, keep=options.keep or "lowest", label=CLASS, seed=options.seed)
    step = recipe.steps_of(kept)[-1]
    stays = np.isin(read_column(rows, _POSITION).to_numpy(), read_column(kept, _POSITION).to_numpy())
    return rows, np.array([*step["removed"], ""], object)[stays.astype(int)], step


def _all_rows(train: Dataset, rows: Dataset, usable: np.ndarray, step: recipe.Step) -> Dataset:
    """Every input row, with the new columns of the usable ones, which are null for the rest."""
    places = pa.array(np.cumsum(usable) - 1, mask=~usable)
    steps = recipe.steps_of(rows)[len(recipe.steps_of(train)) :]
    columns = {name: read_column(rows, name).take(places) for made in steps for name in made["columns"]}
    if "times_seen" in columns:
        columns["times_seen"] = columns["times_seen"].fill_null(0)
    return with_columns(train, columns | row_ids(train), *steps, step)
