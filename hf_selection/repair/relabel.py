"""`relabel`: take the suggestions of `check_labels` that are safe to take."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict

from hf_selection.checks import labels
from hf_selection.checks.tags import targets_of
from hf_selection.data import recipe
from hf_selection.data.arguments import check_fraction
from hf_selection.data.columns import refuse_overwrite, with_columns
from hf_selection.data.fields import require_columns, type_of
from hf_selection.data.keys import column_keys, value_keys
from hf_selection.data.labels import MISSING
from hf_selection.data.rows import read_column
from hf_selection.data.splits import splits_of, train_split, with_train
from hf_selection.data.steps import CheckStep, RelabelSettings, RelabelStep
from hf_selection.repair.targets import original_column
from hf_selection.text.index import Ragged


def relabel[Data: (Dataset, DatasetDict)](
    dataset: Data,
    label: str | None = None,
    *,
    verified: str | None = None,
    trusted: str | None = None,
    threshold: float | None = None,
) -> Data:
    """Change the labels of the train split that `check_labels` found wrong.

    A verdict always wins. Once verdicts have corrected ten labels, or with a trusted split, every suggestion is taken.
    Until then only the surest are, as a bold rule cannot be told from a harmful one.

    If rows, labels or verdicts have changed since the check, it is run again first.

    Args:
        dataset: The result of `check_labels`.
        label: The column that was checked.
        verified, trusted: As for `check_labels`, if they were not given there.
        threshold: The `label_error` from which a suggestion is taken, in place of the above.

    Returns:
        The same rows, with `relabelled`, `relabelled_by` ("model", "person" or null) and `original_<label>`. Where
        verdicts allow an estimate of the share of wrong labels before and after, the report and the card give it.

    Raises:
        ValueError: The labels were not checked, or a new column would replace one of yours.
    """
    if threshold is not None:
        check_fraction(threshold, "threshold")
    step = _check_of(train_split(dataset), label)
    settings = step.settings
    refuse_overwrite(train_split(dataset), ["relabelled", "relabelled_by", original_column(settings.label)])
    wanted = replace(settings, verified=verified or settings.verified, trusted=trusted or settings.trusted)
    require_columns(train_split(dataset).data.schema, wanted.inputs)
    if wanted != settings or labels.checksum(train_split(dataset), settings) != step.checksum:
        try:
            dataset = labels.checked(dataset, labels.inspect(dataset, wanted))
        except OSError as error:
            raise ValueError("The rows have changed since their check. Call `check_labels` on them again.") from error
        step = _check_of(train_split(dataset), label)
    return with_train(dataset, _relabelled(splits_of(dataset), step, threshold))


def with_original_labels(rows: Dataset, label: str) -> Dataset:
    """Relabelled rows, with the labels that they came with."""
    is_changed = read_column(rows, "relabelled").fill_null(False)
    return with_columns(
        rows, {label: pc.if_else(is_changed, read_column(rows, original_column(label)), read_column(rows, label))}
    )


def _check_of(train: Dataset, label: str | None) -> CheckStep:
    step = recipe.maker_of(train, "label_error")
    if not isinstance(step, CheckStep) or not set(step.columns) <= set(train.column_names):
        raise ValueError("These labels have not been checked. Pass the result of `check_labels`, with its columns.")
    if label not in (None, step.settings.label):
        raise ValueError(
            f"The check was of the column {step.settings.label!r}. Call `check_labels` on {label!r} first."
        )
    return step


def _relabelled(splits: dict[str, Dataset], check: CheckStep, threshold: float | None) -> Dataset:
    settings = check.settings
    train = splits["train"]
    others = [split for split in splits.values() if type_of(split.data.schema, settings.label) is not None]
    targets = targets_of([train, *others], settings.text, settings.label, settings.missing_labels)
    least = check.threshold if threshold is None else threshold
    classes = np.where(targets.errors(train) >= least, targets.read(train, "suggested_label"), MISSING)
    is_verified = np.zeros(len(train), bool)
    if settings.verified is not None:
        verdicts = targets.read(train, settings.verified)
        is_verified = Ragged(verdicts, targets.offsets(train)).sums(verdicts != MISSING) > 0
        classes = np.where(verdicts != MISSING, verdicts, classes)
    new = targets.write(train, classes, settings.verified)

    original = original_column(settings.label)
    source = original if original in train.column_names else settings.label  # the first original stays
    is_changed = value_keys(new) != column_keys(train, source)
    columns = {
        settings.label: new,
        "relabelled": pa.array(is_changed),
        "relabelled_by": pa.array(["model", "person"]).take(pa.array(is_verified.astype(np.int8), mask=~is_changed)),
        original: read_column(train, source),
    }
    step = RelabelStep(
        settings=RelabelSettings(label=settings.label, threshold=threshold),
        columns=["relabelled", "relabelled_by", original],
        estimate=check.estimate if threshold is None else None,
    )
    feature = train.features.get(settings.label)
    return with_columns(train, columns, step, features={original: feature} if feature else None)
