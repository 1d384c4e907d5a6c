"""Putting new targets into a dataset, with the originals beside them."""

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.chats import with_answers
from hf_selection.data.columns import patched, refuse_overwrite, row_ids
from hf_selection.data.fields import require_text, type_of
from hf_selection.data.rows import Rows, read_column
from hf_selection.data.steps import ScoreStep
from hf_selection.scores.pairs import Judge, scorer_behind
from hf_selection.text.arrays import Column, is_chat, is_list

GENERATED = "generated"


def original_column(target: str) -> str:
    return f"original_{target}"


def check_pair(dataset: Dataset, source: str, target: str, *, regenerates: bool) -> None:
    """Refuse columns that are no pair of texts, or beside which regeneration would overwrite one of the user's."""
    if source == target:
        raise ValueError(f"The source and the target are both {source!r}. Name two columns.")
    require_text(dataset.data.schema, [source, target])
    if regenerates:
        refuse_overwrite(dataset, [GENERATED, original_column(target)])


def replaced_columns(dataset: Dataset, rows: np.ndarray, new: pa.Table, judge: Judge) -> dict[str, Column]:
    """The columns that change when these rows take the targets and scores in `new`."""
    target = judge.target
    values: dict[str, Column] = dict(zip(new.column_names, new.columns))
    values |= _other_scores(dataset, rows, new, judge)
    kind = type_of(dataset.data.schema, target)
    if is_list(kind) and not is_chat(kind):
        values[target] = pa.array([[text] for text in new[target].to_pylist()], pa.list_(pa.string()))
    old = {name: read_column(dataset, name) for name in values}
    if is_chat(kind):  # a list of messages, of which the assistant's is rewritten
        values[target] = with_answers(Rows.of(dataset, [target]).take(rows).column(0), new[target])
    columns: dict[str, Column] = {name: patched(old[name], rows, column) for name, column in values.items()}

    is_first_time = GENERATED not in dataset.column_names
    generated = pa.chunked_array([np.zeros(len(dataset), bool)]) if is_first_time else read_column(dataset, GENERATED)
    columns[GENERATED] = patched(generated, rows, pa.array(np.ones(len(rows), bool)))
    if original_column(target) not in dataset.column_names:
        columns[original_column(target)] = read_column(dataset, target)
    return columns | row_ids(dataset)


def _other_scores(dataset: Dataset, rows: np.ndarray, new: pa.Table, judge: Judge) -> dict[str, Column]:
    """Scores of the old targets no longer describe the rows. Recall is cheap to take again; others become null."""
    values: dict[str, Column] = {}
    for name in dataset.column_names:
        made = recipe.maker_of(dataset, name)
        if name in new.column_names or not len(rows):
            continue
        if name == "rouge_recall":
            recall = Judge.of(scorer_behind(dataset, name, (judge.source, judge.target)), dataset)
            sources = Rows.of(dataset, [judge.source]).take(rows).column(0)
            values[name] = recall.score(sources, new[judge.target]).column(0)
        elif isinstance(made, ScoreStep) and any(f"{judge.target}.".startswith(f"{read}.") for read in made.inputs):
            values[name] = pa.nulls(len(rows))
    return values
