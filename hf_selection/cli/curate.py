"""`hf-selection curate`."""

import argparse
from typing import Any

import numpy as np
from datasets import Dataset

import hf_selection as hfs
from hf_selection.cli.job import Job, started
from hf_selection.cli.parser import training_options
from hf_selection.core import defaults
from hf_selection.core.columns import keep_rows, refuse_overwrite
from hf_selection.scores.recorded import PairScorer
from hf_selection.selection.support import STILL_UNSUPPORTED, Support, rows_with_text


def run(options: argparse.Namespace) -> list[str]:
    _check(options)
    with started(options, [options.source, options.target]) as job:
        source, target = job.column(options.source, "--source"), job.column(options.target, "--target")
        has_source, has_target = _texts_present(job, source, target)
        scorer = _scorer(options, source, target)
        scored = hfs.score(job.train, scorer)
        support = Support(scored, scorer, options.threshold, options.seed)
        supported = has_source & has_target & support.rows_passing(scored)
        if not supported.any():
            raise ValueError(
                f"Every row is {support.failure}, so nothing is left to train on. "
                "Lower --threshold, or check --source and --target."
            )
        names = np.array(["", f"no {options.source}", f"no {options.target}", support.failure], object)
        reasons = names[np.select([supported, ~has_source, ~has_target], [0, 1, 2], 3)]
        job.task |= {"source": source, "target": target, "language": options.language}
        if options.regenerate:
            changed, trainer = _regenerate(job, scored, support, reasons)
        else:
            changed, trainer = keep_rows(scored, np.ones(len(scored), bool), support.step()), None
            job.stop_clock()
        lines = job.finish(changed, reasons, scored=scored, trainer=trainer, pair=(source, target))
    if support.mismatched is None:
        return lines
    estimate = f"an estimated {support.mismatched:.1%} of the pairs are mismatched"
    return [f"Chose the threshold {support.threshold:g}; {estimate}.", *lines]


def _check(options: argparse.Namespace) -> None:
    generates = training_options(vars(options)) or options.candidates or options.on_unsupported != "drop"
    if generates and not options.regenerate:
        raise ValueError("The options for training and generation need --regenerate MODEL.")
    if options.scorer_model and options.scorer != "entailment":
        raise ValueError("--scorer-model needs --scorer entailment.")


def _texts_present(job: Job, source: str, target: str) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a source, and which a target. Refuses columns that cannot be curated."""
    if source == target:
        raise ValueError(f"The source and the target are both {source!r}. Name two columns.")
    refuse_overwrite(job.train, ["generated", f"original_{target}"] if job.options.regenerate else [])
    has_source, has_target = rows_with_text(job.train, source), rows_with_text(job.train, target)
    if not (has_source & has_target).any():
        raise ValueError(
            f"No row has both {source!r} and {target!r}, so nothing is left to train on. Check --source and --target."
        )
    return has_source, has_target


def _scorer(options: argparse.Namespace, source: str, target: str) -> PairScorer:
    if options.scorer == "entailment":
        return hfs.Entailment(source, target, options.scorer_model or defaults.ENTAILMENT_MODEL)
    idf = options.scorer == "rouge-idf" or (options.scorer is None and options.threshold == "auto")
    return hfs.RougeRecall(source, target, stem=not options.no_stem, language=options.language, idf=idf)


def _regenerate(job: Job, scored: Dataset, support: Support, reasons: np.ndarray) -> tuple[Dataset, Any]:
    """All rows, with new targets where they were weak, and the final model's Trainer. Updates `reasons`."""
    from hf_selection.generation.finetune import finetuning_for

    options, source, target = job.options, support.scorer.source, support.scorer.target
    kept, validation = keep_rows(scored, reasons == ""), job.loaded.data.get("validation")
    finetuning = finetuning_for(kept, source, target, options.regenerate, training_options(vars(options)))
    job.task |= finetuning.settings()

    def train(rows: Dataset) -> Any:
        pairs = [split.select_columns([source, target]) for split in (rows, validation) if split is not None]
        job.checkpoints.append(finetuning.folder_for(options.seed, *pairs))
        return finetuning.run(rows, validation, job.checkpoints[-1], options.seed)

    trainer = train(kept)
    changed = hfs.augment_with_generated(
        scored,
        trainer.model,
        trainer.processing_class,
        source=source,
        target=target,
        threshold=options.threshold,
        by=support.scorer,
        on_unsupported="replace" if options.on_unsupported == "replace" else "keep",  # dropped rows go to "removed"
        candidates=options.candidates or defaults.CANDIDATES,
        max_length=finetuning.max_length,
        seed=options.seed,
    )
    job.stop_clock()
    has_source, has_target, supported = support.judge(changed)
    tried, stays = has_source & (reasons != ""), supported if options.on_unsupported == "drop" else has_target
    reasons[tried] = np.where(stays[tried], "", STILL_UNSUPPORTED)
    if stays[tried].any():  # otherwise the first model was trained on these very rows
        del trainer
        trainer = train(keep_rows(changed, reasons == ""))
    return changed, trainer
