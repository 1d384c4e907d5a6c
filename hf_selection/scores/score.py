"""`score`: run scorers over a whole dataset, and record that in its recipe."""

import os
from pathlib import Path
from typing import Any, TypeVar

import datasets
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher

from hf_selection.core import processes, recipe
from hf_selection.core.columns import ROW_ID, refuse_overwrite, row_ids, with_columns
from hf_selection.core.files import load_table, table_bytes, write_whole
from hf_selection.core.rows import Rows, require_columns
from hf_selection.scores.base import Scorer

AnyData = TypeVar("AnyData", Dataset, DatasetDict, IterableDataset, IterableDatasetDict)


def score(dataset: AnyData, *scorers: Scorer) -> AnyData:
    """Add each scorer's columns, and `row_id` if there is none, without copying the other columns.

    The work is spread over all cores, and under `accelerate launch` over all processes, which must all make the call.
    Results for a dataset on disk are cached beside it. A stream is scored as it is read, and gets no `row_id`.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or a dictionary of either, whose splits are each scored.
        scorers: Such as `RougeRecall("abstract", "title")`.

    Example:
        >>> from hf_selection import RougeRecall
        >>> rows = Dataset.from_dict({"abstract": ["We prune large networks."], "title": ["Pruning networks"]})
        >>> score(rows, RougeRecall())[0]["rouge_recall"]
        1.0
    """
    if not scorers or not all(isinstance(scorer, Scorer) for scorer in scorers):
        raise TypeError("Pass one or more scorers, as in `score(dataset, RougeRecall('abstract', 'title'))`.")
    names = [name for scorer in scorers for name in scorer.outputs.names]
    if len(set(names)) < len(names):
        raise ValueError(f"Two scorers make the same column, among {names}. Give one of them `column=`.")
    splits = dataset if isinstance(dataset, DatasetDict | IterableDatasetDict) else {"": dataset}
    for split in splits.values():
        _check(split, scorers, names)
    scored = {
        name: (_score_rows if isinstance(split, Dataset) else _score_stream)(split, scorers)
        for name, split in splits.items()
    }
    return type(dataset)(scored) if splits is dataset else scored[""]


def _check(split: Any, scorers: tuple[Scorer, ...], names: list[str]) -> None:
    if not isinstance(split, Dataset | IterableDataset):
        raise TypeError(f"Expected a datasets.Dataset, DatasetDict or IterableDataset, not {type(split).__name__}.")
    refuse_overwrite(split, names)
    if split.column_names is not None:
        require_columns(split.column_names, (name for scorer in scorers for name in scorer.inputs))


def _score_rows(dataset: Dataset, scorers: tuple[Scorer, ...]) -> Dataset:
    columns, steps = row_ids(dataset), []
    for scorer in scorers:
        table, step = _cached_columns(dataset, scorer)
        columns |= dict(zip(table.column_names, table.columns))
        steps.append(step)
    return with_columns(dataset, dict(sorted(columns.items(), key=lambda item: item[0] == ROW_ID)), *steps)


def _cached_columns(dataset: Dataset, scorer: Scorer) -> tuple[pa.Table, recipe.Step]:
    step, file = scorer.step(), None
    if dataset.cache_files and datasets.is_caching_enabled():
        # Named as `map` names its own, so that `cleanup_cache_files` removes it too.
        name = f"cache-{Hasher.hash([dataset._fingerprint, step])}.arrow"
        file = Path(dataset.cache_files[0]["filename"]).with_name(name)
    table = processes.on_main(lambda: load_table(file) if file and file.exists() else None)
    if table is None:
        table = scorer.fitted(dataset).columns_for(Rows.of(dataset, scorer.inputs), shared=True)
        if file and processes.is_main() and os.access(file.parent, os.W_OK):
            write_whole(file, table_bytes(table))
    return table, step


def _score_stream(stream: IterableDataset, scorers: tuple[Scorer, ...]) -> IterableDataset:
    formatting = stream._formatting and stream._formatting.format_type
    stream = stream.with_format(None)
    for scorer in scorers:
        features = stream.features and Features({**stream.features, **Features.from_arrow_schema(scorer.outputs)})
        new = [name for name in scorer.outputs.names if not recipe.maker_of(stream, name)]
        function = _StreamScorer(scorer.fitted(stream), new)
        stream = stream.map(function, batched=True, batch_size=scorer.stream_batch_size, features=features)
        recipe.record(stream.info, scorer.step())
    return stream.with_format(formatting)


class _StreamScorer:
    """Gives plain Python values, and guards the user's columns, which a stream may not name until it is read."""

    def __init__(self, scorer: Scorer, new: list[str]) -> None:
        self.scorer, self.new = scorer, new

    def __call__(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if clash := set(self.new) & set(batch):
            raise ValueError(f"The stream already has a column {clash.pop()!r}. Rename or remove it first.")
        return {name: values.tolist() for name, values in self.scorer(batch).items()}
