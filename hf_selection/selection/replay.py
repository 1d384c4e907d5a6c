"""Each removed row's own reason, for a selection of which only the result and its recipe are at hand."""

import contextlib
from collections.abc import Sequence

import numpy as np
from datasets import Dataset

from hf_selection.data.columns import keep_rows
from hf_selection.data.steps import GenerateStep, PruneStep, SelectStep, Step
from hf_selection.selection.prune import reasons_by_training, selection_by_training
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.select import reasons_by_score, selection_by_score
from hf_selection.selection.support import STILL_UNSUPPORTED, rows_where
from hf_selection.text.arrays import has_words

UNRECORDED = "removed by a step that was not recorded, such as plain filter"


def removal_counts(steps: Sequence[Step], total: int | None) -> dict[str, int]:
    """How many rows the steps removed, by reason. `total` is how many are really gone, if that is known."""
    counts: dict[str, int] = {}
    for step in steps:
        for reason, count in step.removed.items():
            counts[reason] = counts.get(reason, 0) + count
    if total is not None and sum(counts.values()) > total:  # they also cut other rows, or some rows twice
        counts = {" or ".join(counts): total}
    elif total is not None:
        counts[UNRECORDED] = total - sum(counts.values())
    return {reason: count for reason, count in counts.items() if count}


def replay(full: Dataset, removed: np.ndarray, steps: Sequence[Step]) -> Reasons:
    """Why each removed row of `full` went.

    The steps are taken again, as far as they give the counts that they recorded. The rows that then remain unexplained
    get all the reasons that are left, joined by "or".
    """
    reasons = Reasons(len(full))
    pending = [step for step in steps if any(step.removed.values())]
    while pending:
        left = reasons.keep
        explained = _explain(keep_rows(full, left), removed[left], pending[0])
        if explained is None:
            break
        reasons.adopt(left, explained)
        pending.pop(0)
    unexplained = removed & reasons.keep
    reasons.remove(unexplained, " or ".join(removal_counts(pending, int(unexplained.sum()))))
    return reasons


def _explain(rows: Dataset, removed: np.ndarray, step: Step) -> Reasons | None:
    """The step's reasons among these rows, if they agree with what it recorded and with the rows that are gone."""
    recorded = {reason: count for reason, count in step.removed.items() if count}
    accounts_for_all = sum(recorded.values()) == removed.sum()
    with contextlib.suppress(ValueError):  # `full` lacks a column that the step read
        reasons = _reasons_of(rows, ~removed, step) if accounts_for_all else _taken_again(rows, step)
        if reasons is not None and reasons.counts() == recorded and removed[~reasons.keep].all():
            return reasons
    return None


def _taken_again(rows: Dataset, step: Step) -> Reasons | None:
    if isinstance(step, SelectStep):
        return selection_by_score(rows, step.settings).reasons
    if isinstance(step, PruneStep):
        return selection_by_training(rows, step.settings).reasons
    return None


def _reasons_of(rows: Dataset, keep: np.ndarray, step: Step) -> Reasons | None:
    if isinstance(step, SelectStep):
        return reasons_by_score(rows, step.settings, keep)
    if isinstance(step, PruneStep):
        return reasons_by_training(rows, step.settings, keep)
    if not isinstance(step, GenerateStep):
        return None
    reasons = Reasons(len(rows))
    reasons.remove(~keep & ~rows_where(has_words, rows, step.settings.source), f"no {step.settings.source}")
    reasons.remove(~keep, STILL_UNSUPPORTED)
    return reasons
