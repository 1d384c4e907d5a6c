"""`hf-selection curate`."""

import argparse
from dataclasses import asdict
from typing import Any

import numpy as np
from datasets import Dataset

import hf_selection as hfs
from hf_selection.cli.job import Job, started, training_options
from hf_selection.core import recipe
from hf_selection.core.columns import keep_rows, refuse_overwrite
from hf_selection.scores.recorded import PairScorer
from hf_selection.selection.support import STILL_UNSUPPORTED, Support, complete_pairs


def run(options: argparse.Namespace) -> list[str]:
    if not options.regenerate and (training_options(options) or options.candidates or options.on_unsupported != "drop"):
        raise ValueError("The options for training and generation need --regenerate MODEL.")
    if options.scorer_model and options.scorer != "entailment":
        raise ValueError("--scorer-model needs --scorer entailment.")
    with started(options, [options.source, options.target]) as job:
        source, target = job.column(options.source, "--source"), job.column(options.target, "--target")
        if source == target:
            raise ValueError(f"The source and the target are both {source!r}. Name two columns.")
        refuse_overwrite(job.train, ["generated", f"original_{target}"] if options.regenerate else [])
        if not complete_pairs(job.train, source, target).any():
            raise ValueError(
                f"No row has both {source!r} and {target!r}, so nothing is left to train on. "
                "Check --source and --target."
            )
        scorer = _scorer(options, source, target)
        scored = hfs.score(job.train, scorer)
        support = Support(scored, scorer, options.threshold, options.seed)
        has_source, has_target, supported = support.judge(scored)
        if not supported.any():
            raise ValueError(
                f"Every row is {support.failure}, so nothing is left to train on. "
                "Lower --threshold, or check --source and --target."
            )
        names = np.array(["", f"no {options.source}", f"no {options.target}", support.failure], object)
        reasons = names[np.select([supported, ~has_source, ~has_target], [0, 1, 2], 3)]
        settings = {
            "by": support.column if support.threshold is not None else "entailed",
            "threshold": 1 if support.threshold is None else support.threshold,
        }
        task: dict[str, Any] = {"command": "curate", "source": source, "target": target, "language": options.language}
        changed, trainer = scored, None
        if options.regenerate:
            changed, trainer = _regenerate(job, scored, support, reasons, task)
        else:
            changed = keep_rows(
                scored, np.ones(len(scored), bool), recipe.step("select", settings, mismatched=support.mismatched)
            )
            task["seconds"] = job.elapsed()
        lines = job.finish(changed, reasons, task, scored=scored, trainer=trainer, pair=(source, target))
    if support.mismatched is not None:
        lines.insert(
            0,
            f"Chose the threshold {support.threshold:g}; "
            f"an estimated {support.mismatched:.1%} of the pairs are mismatched.",
        )
    return lines


def _scorer(options: argparse.Namespace, source: str, target: str) -> PairScorer:
    if options.scorer == "entailment":
        return hfs.Entailment(source, target, **({"model": options.scorer_model} if options.scorer_model else {}))
    idf = options.scorer == "rouge-idf" or (options.scorer is None and options.threshold == "auto")
    return hfs.RougeRecall(source, target, stem=not options.no_stem, language=options.language, idf=idf)


def _regenerate(
    job: Job, scored: Dataset, support: Support, reasons: np.ndarray, task: dict[str, Any]
) -> tuple[Dataset, Any]:
    """All rows, with new targets where they were weak, and the final model's Trainer. Updates `reasons`."""
    from hf_selection.generation.finetune import Finetuning

    options, source, target = job.options, support.scorer.source, support.scorer.target
    finetuning = Finetuning(options.regenerate, source, target, **training_options(options))
    validation = job.loaded.data.get("validation")

    def train(rows: Dataset) -> Any:
        job.checkpoints.append(finetuning.folder_for(rows, validation, options.seed))
        return finetuning.run(rows, validation, job.checkpoints[-1], options.seed)

    trainer = train(keep_rows(scored, reasons == ""))
    changed = hfs.augment_with_generated(
        scored,
        trainer.model,
        trainer.processing_class,
        source=source,
        target=target,
        threshold=options.threshold,
        by=support.scorer,
        on_unsupported="replace" if options.on_unsupported == "replace" else "keep",  # dropped rows go to "removed"
        max_length=finetuning.max_length,
        seed=options.seed,
        **({"candidates": options.candidates} if options.candidates else {}),
    )
    has_source, has_target, supported = support.judge(changed)
    tried = has_source & (reasons != "")
    reasons[tried] = np.where(supported if options.on_unsupported == "drop" else has_target, "", STILL_UNSUPPORTED)[
        tried
    ]
    task |= asdict(finetuning) | {"model": recipe.public_name(finetuning.model), "seconds": job.elapsed()}
    if (tried & (reasons == "")).any():  # otherwise the first model was trained on these very rows
        del trainer
        trainer = train(keep_rows(changed, reasons == ""))
    return changed, trainer
