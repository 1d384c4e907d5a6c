"""The commands. Each turns its options into a call, and gives the lines to print."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import datasets

from hf_selection.cli.parser import command_line
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.result import Result, check_destination
from hf_selection.publishing.folder import MODEL, REPORT
from hf_selection.runtime import cache, processes


def run(options: Namespace) -> list[str]:
    if not processes.is_main():
        datasets.disable_progress_bars()
    command = {"curate": _curate, "prune": _prune, "compare": _compare, "push": _push}[options.command]
    try:
        with cache.job():  # so that a rerun need not train again if writing the result is cut short
            return command(options)
    finally:
        cache.clear_scratch()


def _curate(options: Namespace) -> list[str]:
    from hf_selection.pipelines.curate import curate

    def job() -> Result:
        return curate(
            options.data,
            source=options.source,
            target=options.target,
            threshold=options.threshold,
            scorer=options.scorer,
            scorer_model=options.scorer_model,
            language=options.language,
            stem=not options.no_stem,
            regenerate=options.regenerate,
            on_unsupported=options.on_unsupported,
            candidates=options.candidates,
            prompt=options.prompt,
            epochs=options.epochs,
            batch_size=options.batch_size,
            learning_rate=options.learning_rate,
            max_length=options.max_length,
            shard=options.shard,
            seed=options.seed,
            encoding=options.encoding,
            columns=options.columns,
            config=options.config,
        )

    return _run_and_save(job, options)


def _prune(options: Namespace) -> list[str]:
    from hf_selection.pipelines.prune import PruneJobSettings, prune_data

    settings = PruneJobSettings(
        text=options.text or ["text"],
        label=options.label,
        missing_labels=options.missing_labels or [],
        fraction=options.fraction,
        method=options.method,
        keep=options.keep,
        seed=options.seed,
        training=_training_options(options),
    )

    def job() -> Result:
        return prune_data(
            options.data, settings, encoding=options.encoding, columns=options.columns, config=options.config
        )

    return _run_and_save(job, options)


def _compare(options: Namespace) -> list[str]:
    from hf_selection.pipelines.compare import compare_folder

    return compare_folder(Path(options.folder), _training_options(options), options.seeds, options.metric).lines()


def _push(options: Namespace) -> list[str]:
    from hf_selection.publishing.upload import upload_folder

    def upload() -> str:
        private = False if options.public else None
        return upload_folder(Path(options.folder), options.repo_id, private=private, token=None, extras=options.include)

    return [f"Uploaded {options.folder}: {processes.on_main('push', upload, str)}"]


def _run_and_save(job: Callable[[], Result], options: Namespace) -> list[str]:
    out = Path(options.out)
    check_destination(Path(options.data), out, options.license)
    result = job()
    result.save(out, license=options.license, command=command_line(options))
    model = f"; the model is in {out / MODEL}" if result.model is not None else ""
    return [*result.lines(), "", f"Wrote {out}: open {out / REPORT}{model}"]


def _training_options(options: Namespace) -> TrainingOptions:
    return TrainingOptions(
        model=options.model,
        epochs=options.epochs,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        max_length=options.max_length,
        shard=options.shard or None,
    )
