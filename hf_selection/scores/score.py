"""`score`: run scorers over a whole dataset, and record that in its recipe."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

from hf_selection.data import recipe
from hf_selection.data.arguments import quoted
from hf_selection.data.batches import as_array
from hf_selection.data.columns import refuse_overwrite, row_ids, stream_features, with_columns
from hf_selection.data.fields import require_columns
from hf_selection.data.keys import column_keys, combine, unordered_digest, value_keys
from hf_selection.runtime import cache
from hf_selection.scores.base import Scorer, ScoringFunction, TableScorer, as_scorer


def score[AnyData: (Dataset, DatasetDict, IterableDataset, IterableDatasetDict)](
    dataset: AnyData, *scorers: Scorer | ScoringFunction
) -> AnyData:
    """Add each scorer's columns, and `row_id` if there is none, without copying the other columns.

    Our scorers spread their work over all cores, and under `accelerate launch` over the processes that make the call.
    A stream is scored as it is read, and gets no `row_id`.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or a dictionary of either, whose splits are each scored.
        scorers: Such as `RougeRecall("abstract", "title")`, a `Scorer` of your own, or a function from a batch to a
            dictionary of new columns.

    Returns:
        The same rows, in the same order and format, with the new columns.

    Raises:
        ValueError: An input column is missing or has the wrong type, or a new column would replace one of yours.

    Examples:
        >>> from hf_selection import RougeRecall
        >>> rows = Dataset.from_dict({"abstract": ["We prune large networks."], "title": ["Pruning networks"]})
        >>> score(rows, RougeRecall())[0]["rouge_recall"]
        1.0
        >>> score(rows, lambda batch: {"length": [len(title) for title in batch["title"]]})[0]["length"]
        16
    """
    if not scorers:
        raise TypeError("Pass one or more scorers, as in `score(dataset, RougeRecall('abstract', 'title'))`.")
    wrapped = [as_scorer(scorer) for scorer in scorers]
    splits = list(dataset.values()) if isinstance(dataset, DatasetDict | IterableDatasetDict) else [dataset]
    for split in splits:
        _check(split, wrapped)
    with cache.job():
        if isinstance(dataset, DatasetDict):
            return DatasetDict({name: _score_rows(split, wrapped) for name, split in dataset.items()})
        if isinstance(dataset, IterableDatasetDict):
            return IterableDatasetDict({name: _score_stream(split, wrapped) for name, split in dataset.items()})
        if isinstance(dataset, Dataset):
            return _score_rows(dataset, wrapped)
        return _score_stream(dataset, wrapped)


def checksum(dataset: Dataset, inputs: Sequence[str], scores: pa.ChunkedArray) -> str:
    """A digest of each row's inputs together with its score, whatever the order of the rows."""
    keys = combine(value_keys(scores), *(column_keys(dataset, name) for name in inputs))
    return unordered_digest(keys)


def _check(split: object, scorers: Sequence[Scorer]) -> None:
    if not isinstance(split, Dataset | IterableDataset):
        raise TypeError(f"Expected a datasets.Dataset, DatasetDict or IterableDataset, not {type(split).__name__}.")
    _check_new_columns(split, [name for scorer in scorers for name in scorer.output_names])
    if split.features is not None:
        schema = split.data.schema if isinstance(split, Dataset) else split.features.arrow_schema
        require_columns(schema, (name for scorer in scorers for name in scorer.inputs))


def _check_new_columns(dataset: Dataset | IterableDataset, names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"Two scorers make the same column, among {quoted(names)}. Give one of them `column=`.")
    refuse_overwrite(dataset, names)


def _score_rows(dataset: Dataset, scorers: Sequence[Scorer]) -> Dataset:
    columns: dict[str, pa.ChunkedArray] = {}
    steps = []
    for scorer in scorers:
        fitted = scorer.fitted(dataset)
        new, step = fitted.score_rows(fitted.rows_of(dataset), share=True)
        _check_new_columns(dataset, [*columns, *new.column_names])
        columns.update(zip(new.column_names, new.columns))
        step = scorer.step(step.columns, step.inputs)  # as it was given, not as fitted
        if isinstance(scorer, TableScorer) and scorer.is_costly:
            step = replace(step, checksum=checksum(dataset, step.inputs, new.column(0)))
        steps.append(step)
    missing_ids = {name: ids for name, ids in row_ids(dataset).items() if name not in columns}
    return with_columns(dataset, columns | missing_ids, *steps)


def _score_stream(stream: IterableDataset, scorers: Sequence[Scorer]) -> IterableDataset:
    format_type = stream._formatting.format_type if stream._formatting else None
    stream = stream.with_format(None)
    for scorer in scorers:
        features = stream_features(stream, scorer.outputs) if isinstance(scorer, TableScorer) else None
        ours = {name for step in recipe.steps_of(stream) for name in step.columns}
        function = _StreamScorer(scorer.fitted(stream), ours)
        stream = stream.map(function, batched=True, batch_size=scorer.rows_at_once, features=features)
        recipe.record(stream.info, [scorer.step(scorer.output_names, scorer.inputs)])
    return stream.with_format(format_type)


class _StreamScorer:
    """Gives plain Python values, and guards the user's columns, which a stream may not name until it is read."""

    def __init__(self, scorer: Scorer, ours: set[str]) -> None:
        self.scorer = scorer
        self.ours = ours

    def __call__(self, batch: dict[str, list[object]]) -> dict[str, list[object]]:
        present = set(batch)
        new = self.scorer(batch)
        for name in set(new) & present - self.ours:
            raise ValueError(f"The stream already has a column {name!r}. Rename or remove it first.")
        return {name: as_array(values).to_pylist() for name, values in new.items()}
