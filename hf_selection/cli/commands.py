"""The commands. Each turns its options into a call, and gives the lines to print."""

import contextlib
import threading
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets

from hf_selection.cli.parser import command_line
from hf_selection.data.extras import require_extra
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.result import Result, check_destination
from hf_selection.publishing.findings import leak_findings
from hf_selection.publishing.folder import MODEL, REPORT, read_manifest
from hf_selection.runtime import cache, processes

Say = Callable[[list[str]], None]
_DETAILS_PRINTED = 2


def run(options: Namespace, say: Say) -> list[str]:
    """Returns the last lines. Those that should not wait go to `say`."""
    if not processes.is_main():
        datasets.disable_progress_bars()
    commands: dict[str, Callable[[Namespace], list[str]]] = {
        "audit": partial(_audit, say=say),
        "review": partial(_review, say=say),
        "curate": _curate,
        "prune": _prune,
        "compare": _compare,
        "push": _push,
    }
    command = commands[options.command]
    try:
        with cache.job():  # so that a rerun need not train again if writing the result is cut short
            return command(options)
    finally:
        cache.clear_scratch()


def _audit(options: Namespace, say: Say) -> list[str]:
    from hf_selection.pipelines.audit import audit

    def job() -> Result:
        return audit(
            options.data,
            text=options.text,
            label=options.label,
            source=options.source,
            target=options.target,
            vectors=options.vectors,
            fix=options.fix,
            verified=options.verified,
            trusted=options.trusted,
            missing_labels=options.missing_labels or [],
            model=options.model,
            seed=options.seed,
            on_finding=lambda one: say([*one.lines(None if one.kind == "left_out" else _DETAILS_PRINTED), ""]),
            encoding=options.encoding,
            columns=options.columns,
            config=options.config,
        )

    return _run_and_save(job, options, Result.count_lines if options.fix else lambda result: ["No row was changed."])


def _review(options: Namespace, say: Say) -> list[str]:
    from hf_selection.pipelines.review import ReviewedFolder, review

    if processes.count() > 1:
        raise ValueError("A review is for one person and one process. Start it without a launcher.")
    if not (options.export or options.verdicts):
        page = review(options.folder, model=options.model, port=options.port)
        say([f"Open {page.url} in your browser. Each verdict is saved at once. Ctrl-C ends the review."])
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
        page.close()
        return ["The verdicts are saved. The same command goes on from here."]

    require_extra("openpyxl", "review")
    from hf_selection.reviewing.sheet import export_rows, import_verdicts

    reviewed = ReviewedFolder(Path(options.folder), options.model)
    if options.export:
        count = export_rows(reviewed.session, Path(options.export), options.rows)
        return [
            f"Wrote {count:,} rows to {options.export}. Fill in the right labels, and pass it back with --verdicts."
        ]
    count = import_verdicts(reviewed.session, Path(options.verdicts), options.encoding)
    return [f"Took {count:,} verdicts.", "", *reviewed.write()]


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
            server=options.server,
            mask=options.mask,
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

    return compare_folder(
        Path(options.folder), _training_options(options), options.seeds, options.metric, options.candidates
    ).lines()


def _push(options: Namespace) -> list[str]:
    from hf_selection.publishing.upload import upload_folder

    def upload() -> str:
        private = False if options.public else None
        return upload_folder(Path(options.folder), options.repo_id, private=private, token=None, extras=options.include)

    leaks = leak_findings(read_manifest(Path(options.folder)).leaked)
    return [f"Uploaded {options.folder}: {processes.on_main('push', upload, str)}", *map(str, leaks)]


def _run_and_save(
    job: Callable[[], Result], options: Namespace, summary: Callable[[Result], list[str]] = Result.lines
) -> list[str]:
    out = Path(options.out)
    check_destination(Path(options.data), out, options.license)
    result = job()
    result.save(out, license=options.license, command=command_line(options))
    model = f"; the model is in {out / MODEL}" if result.model is not None else ""
    return [*summary(result), "", f"Wrote {out}: open {out / REPORT}{model}"]


def _training_options(options: Namespace) -> TrainingOptions:
    return TrainingOptions(
        model=options.model,
        epochs=options.epochs,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        max_length=options.max_length,
        shard=options.shard or None,
    )
