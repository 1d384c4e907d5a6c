"""`audit`: every check that fits a dataset, with no training."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hf_selection.data.arguments import column_list
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.stored import public_name
from hf_selection.pipelines.auditor import Auditor
from hf_selection.pipelines.layouts import USUAL_NAMES, find_layout
from hf_selection.pipelines.result import Result, call_code
from hf_selection.pipelines.sources import DataSource, load
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.tasks import AuditTask
from hf_selection.runtime import cache


def audit(
    data: DataSource,
    *,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    source: str | None = None,
    target: str | None = None,
    vectors: str | None = None,
    fix: bool = False,
    verified: str | None = None,
    trusted: str | None = None,
    missing_labels: Sequence[object] = (),
    model: str | Path | None = None,
    seed: int = 0,
    on_finding: Callable[[Finding], object] | None = None,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    config: str | None = None,
) -> Result:
    """Look for empty rows, copies, conflicts, leaks, wrong labels, mismatched pairs and answers that stop short.

    Labelled text, tags, pairs, chats and preferences are told apart by the usual names of their columns.

    Args:
        data: A `Dataset`, a `DatasetDict`, a file, a folder, or a Hub id.
        text, label: The columns of labelled text or tags. `text` alone names chats, or texts without labels.
        source, target: The columns of pairs.
        fix: Whether to apply the safe repairs to the train split. Empty rows, copies, leaks and mismatched pairs go,
            and `relabel` mends labels. Otherwise no row changes.
        vectors, verified, trusted, missing_labels, model, seed: As for `check_labels`. The model also serves pairs.
        on_finding: Called with each finding as soon as it is known, the quick ones first.
        encoding, columns, config: As for `curate`.

    Returns:
        The rows with the columns of each check, and the findings. `review`, `compare` and `push` take its folder.

    Raises:
        ValueError: The data cannot be read, or its columns fit no kind of data or several.

    Examples:
        >>> from datasets import Dataset
        >>> rows = Dataset.from_dict({"text": ["Where is my card?", "", "where is my card"]})
        >>> audit(rows, fix=True).removed["reason"][:]
        ['no text', 'a copy of an earlier row']
    """
    if (source is None) != (target is None) or (source and (text or label or vectors)):
        raise ValueError("Name the columns either with `text=` and `label=`, or with both `source=` and `target=`.")
    texts = [] if text is None else column_list(text)
    named = [*texts, *filter(None, [label, source, target, vectors])]
    are_all_named = bool(source or (label and (texts or vectors)))
    reading = ReadOptions(named if are_all_named else [*named, *USUAL_NAMES], encoding, columns, are_all_named)
    loaded = load(data, reading, config)
    layout = find_layout(
        loaded.train,
        [loaded.column(name, "text") for name in texts],
        label and loaded.column(label, "label"),
        (loaded.column(source, "source"), loaded.column(target, "target")) if source and target else None,
        vectors and loaded.column(vectors, "vectors"),
    )
    if loaded.files_read > 1 and not are_all_named:  # which of the files are data is known only now
        loaded = load(data, ReadOptions(layout.columns, encoding, columns), config)
    if layout.label is None and (verified or trusted):
        raise ValueError("`verified=` and `trusted=` are for labels. Name those with `label=`.")

    task = AuditTask(
        layout=layout,
        fix=fix,
        verified=verified and loaded.column(verified, "verified"),
        trusted=trusted,
        missing_labels=[str(value) for value in missing_labels],
        model=None if model is None else str(model),
        seed=seed,
    )
    given: dict[str, object] = {"text": text, "label": label, "source": source, "target": target, "vectors": vectors}
    given |= {"fix": fix, "verified": verified, "trusted": trusted, "missing_labels": task.missing_labels}
    given |= {"model": task.model and public_name(task.model), "seed": seed}
    call = call_code("audit", {name: value for name, value in given.items() if value})
    with cache.job():
        return Auditor(loaded, task, on_finding).run(call)
