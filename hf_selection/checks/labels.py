"""`check_labels`: which labels are likely wrong, and what they should be."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.checks.assessment import Assessor
from hf_selection.checks.inspection import Inspection
from hf_selection.checks.opinions import is_tracked
from hf_selection.data.arguments import column_list, quoted
from hf_selection.data.columns import refuse_overwrite, row_ids, with_columns
from hf_selection.data.fields import require_columns
from hf_selection.data.keys import column_keys, combine, unordered_digest
from hf_selection.data.splits import like, splits_of, train_split
from hf_selection.data.steps import CheckSettings, CheckStep
from hf_selection.data.stored import public_name
from hf_selection.runtime import cache

COLUMNS = ("label_error", "suggested_label", "review_priority")


def check_labels[Data: (Dataset, DatasetDict)](
    dataset: Data,
    text: str | Sequence[str] | None = None,
    label: str = "label",
    *,
    vectors: str | None = None,
    verified: str | None = None,
    verified_at_random: bool = False,
    trusted: str | None = None,
    missing_labels: Sequence[object] = (),
    model: str | Path | None = None,
    revision: str | None = None,
    seed: int = 0,
) -> Data:
    """Add `label_error`, `suggested_label` and `review_priority`, and for tags `token_error`. No model is trained.

    Each label is judged by what the other rows of the train split teach. The columns of a tracked run and of
    `find_duplicates` count too, where the dataset has them. The texts' vectors stay in the `datasets` cache.

    Args:
        dataset: A `Dataset`, or a `DatasetDict`, whose other splits are judged by what was learned from "train".
        text: A column of texts or of lists of words, or two for pairs. By default "text" or "tokens", unless `vectors`
            is given. With `[]`, or where there is no such column, a tracked run's columns are used alone.
        label: The column of classes, or of a tag for each word.
        vectors: A column of ready vectors, such as those of images, to use in place of the encoder's.
        verified: A column with a person's label, null where unchecked. The check learns from these which changes are
            right. Take the rows with the highest `review_priority`.
        verified_at_random: Whether you drew all verified rows at random yourself, so that all serve the estimate.
        trusted: The name of a split whose labels are right, to learn from likewise.
        missing_labels: Values that stand for no label, such as -1.
        model: The sentence encoder, as a Hub id or a folder. By default an English or a multilingual MiniLM.
        revision: A branch, tag or commit of the model.
        seed: For the order of review, and for the rows to learn from where there are over 50,000.

    Returns:
        The same rows, with the new columns. `label_error` is the probability that the label is wrong. It is null for a
        row without a text or a label, and for one whose class has under three rows.

    Raises:
        ValueError: A column is missing or would be replaced, there are under 2 or over 2,000 classes, or the rows do
            not predict their labels at all.
    """
    settings = CheckSettings(
        text=_text_columns(train_split(dataset), text, vectors),
        label=label,
        vectors=vectors,
        verified=verified,
        verified_at_random=verified_at_random,
        trusted=trusted,
        missing_labels=[str(value) for value in missing_labels],
        model=None if model is None else str(model),
        revision=revision,
        seed=seed,
    )
    return checked(dataset, inspect(dataset, settings))


def inspect(data: Dataset | DatasetDict, settings: CheckSettings) -> Inspection:
    """Refuse what cannot be checked, and learn from the rest."""
    splits = splits_of(data)
    train = train_split(data)
    require_columns(train.data.schema, settings.inputs)
    for split in splits.values():
        refuse_overwrite(split, [*COLUMNS, "token_error"])
    if settings.verified == settings.label:
        raise ValueError("`verified=` must name a column of its own, which is null where nobody checked the label.")
    if settings.trusted is not None:
        if settings.trusted == "train" or settings.trusted not in splits:
            raise ValueError(f"`trusted=` must name a split besides train. The splits are: {quoted(splits)}.")
        if not settings.text and settings.vectors is None:
            raise ValueError("A trusted split was not tracked, so it teaches only with `text=` or `vectors=`.")
        require_columns(splits[settings.trusted].data.schema, replace(settings, verified=None).inputs)
    with cache.job():
        return Inspection(splits, settings)


def checked[Data: (Dataset, DatasetDict)](data: Data, inspection: Inspection) -> Data:
    """The data with the columns of the check. A split that lacks the inputs gets nulls."""
    settings = inspection.settings
    splits = splits_of(data)
    columns = {}
    for name in inspection.splits:
        assessor = Assessor(inspection, name)
        verdicts = assessor.read_verdicts(settings.verified)
        assessment = assessor.assess(verdicts)
        columns[name] = assessor.columns(verdicts, assessment, settings.verified)
        if name == "train":
            step = CheckStep(
                settings=replace(settings, model=settings.model and public_name(settings.model)),
                columns=list(columns[name]),
                threshold=assessment.threshold,
                estimate=assessor.estimate(verdicts, all_random=settings.verified_at_random),
                checksum=checksum(splits[name], settings, assessor.split.content_keys),
            )

    def with_results(name: str, split: Dataset) -> Dataset:
        nulls = {column: pa.nulls(len(split), values.type) for column, values in columns["train"].items()}
        feature = (split if name in columns else splits["train"]).features.get(settings.label)
        features = {"suggested_label": feature} if feature else None
        return with_columns(split, columns.get(name, nulls) | row_ids(split), step, features=features)

    return like(data, {name: with_results(name, split) for name, split in splits.items()})


def checksum(train: Dataset, settings: CheckSettings, known: dict[str, np.ndarray] | None = None) -> str:
    """A digest of all that the check read of the rows, whatever their order.

    Args:
        known: The keys of some columns, if they are at hand.
    """
    columns = (known[name] if known and name in known else column_keys(train, name) for name in settings.inputs)
    keys = combine(*columns, np.zeros(len(train), np.uint64))
    return unordered_digest(keys)


def _text_columns(train: Dataset, text: str | Sequence[str] | None, vectors: str | None) -> list[str]:
    if text is None:
        text = [] if vectors else [name for name in ("text", "tokens") if name in train.column_names][:1]
    names = column_list(text) if text else []
    if len(names) > 2:
        raise ValueError("`text=` takes one column, or two for pairs.")
    if not names and vectors is None and not is_tracked(train):
        raise ValueError(
            f"Name the column of texts with `text=`, or of vectors with `vectors=`. "
            f"The columns are: {quoted(train.column_names)}."
        )
    return names
