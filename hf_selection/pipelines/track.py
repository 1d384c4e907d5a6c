"""`track`: a short training run that shows how each labelled row fares."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.data.arguments import column_list
from hf_selection.data.columns import refuse_overwrite, with_columns
from hf_selection.data.splits import with_train
from hf_selection.data.steps import TrackStep
from hf_selection.models.classification import Classification, classification_for
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.labelled import CLASS, Labelled, check_text_columns, read_options
from hf_selection.pipelines.sources import DataSource, load
from hf_selection.runtime import cache
from hf_selection.tracking.forgetting import ForgettingCallback
from hf_selection.tracking.totals import COLUMNS

logger = logging.getLogger(__name__)


def track(
    data: DataSource,
    *,
    text: str | Sequence[str] = "text",
    label: str = "label",
    missing_labels: Sequence[object] = (),
    model: str | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_length: int | None = None,
    shard: bool = False,
    seed: int = 0,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    config: str | None = None,
) -> Dataset | DatasetDict:
    """Train a small classifier on the train split, and add the columns of `ForgettingCallback`, for `prune` to read.

    An interrupted run goes on from its last finished epoch.

    Args:
        data: A `Dataset`, a `DatasetDict`, a file, a folder, or a Hub id.
        text: The column of texts, or two for pairs, in any letter case. Dots name a field within a column.
        label: The column of classes: names or whole numbers.
        missing_labels: Values that stand for no label, such as -1.
        model: A Hub id or a folder. By default an English or a multilingual MiniLM, as the text needs. Of a
            sentence encoder, only the upper half is trained.
        epochs: By default 3 to 10, more for fewer rows.
        batch_size, learning_rate, max_length: By default 32 for each process, 1e-4, and 128 tokens.
        shard, seed, encoding, columns, config: As for `curate`.

    Returns:
        A `Dataset` if it was given one, and else the splits of the input. A row without a text or a label was not
        trained on, and has nulls, as do the other splits.

    Raises:
        ValueError: The data cannot be read, a column is missing or would be replaced, or the labels are no classes.
    """
    names = column_list(text)
    check_text_columns(names)
    options = TrainingOptions(
        model=None if model is None else str(model),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        shard=shard or None,
    )
    loaded = load(data, read_options(names, label, encoding, columns), config)
    for finding in loaded.findings:
        logger.warning("%s", finding)
    labelled = Labelled.of(loaded, names, label, missing_labels)
    with cache.job():
        rows, _ = tracked_rows(labelled, options, seed, missing_labels)
    train = labelled.all_rows(rows)
    return train if isinstance(loaded.data, Dataset) else with_train(loaded.data, train)


def tracked_rows(
    labelled: Labelled, options: TrainingOptions, seed: int, missing_labels: Sequence[object]
) -> tuple[Dataset, Classification]:
    """The usable rows with the tracked columns, and the run that tracked them."""
    rows = labelled.usable_rows()
    refuse_overwrite(rows, COLUMNS.names)
    labels = labelled.labels.take(labelled.usable)
    classification = classification_for(rows, labelled.text, CLASS, len(labels.names), options)
    # Such a model's lower half is good as it is. The run is for telling rows apart, and its model is not kept.
    classification = replace(classification, freezes_lower_half=classification.model.is_sentence_encoder)
    forgetting = ForgettingCallback()
    classification.run(with_columns(rows, {CLASS: labels.classes}), seed, callbacks=[forgetting], resumable=True)

    arguments = {"text": labelled.text, "label": labelled.label, "missing_labels": list(missing_labels) or None}
    step = TrackStep(
        call="track",
        settings=forgetting.tracker.state.progress.run,
        arguments={**arguments, **asdict(classification.options()), "seed": seed},
        columns=COLUMNS.names,
    )
    return with_columns(rows, forgetting.tracker.columns_at(np.arange(len(rows))), step), classification
