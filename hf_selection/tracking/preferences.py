"""Knowing a row of preferences again, after TRL has split off its prompt and added an end token."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.data.keys import combine, value_keys
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import as_text, is_text

KEY = "hf_selection preference"
_NOTHING = pa.scalar("", pa.large_string())


def preference_keys(dataset: Dataset, end_token: str | None = None) -> np.ndarray | None:
    """A key for each row from its prompt with each answer, and its label. None where the rows are no preferences."""
    schema = dataset.data.schema
    present = {field.name for field in schema if is_text(field.type)}
    labels = []
    answers = ["chosen", "rejected"]
    if not present.issuperset(answers):
        answers = ["completion"]
        labels = ["label"]
    if not present.issuperset(answers) or not set(labels) <= set(schema.names) or not len(dataset):
        return None
    prompts = [name for name in ("prompt",) if name in present]

    def keys_of(table: pa.Table) -> np.ndarray:
        keys = [value_keys(table[name]) for name in labels]
        for name in answers:
            text = pc.binary_join_element_wise(*(as_text(table[one]) for one in [*prompts, name]), _NOTHING)
            for ignored in filter(None, [end_token, "\n"]):
                text = pc.replace_substring(text, ignored, "")
            keys.append(value_keys(text))
        return combine(*keys)

    return np.concatenate([keys_of(table) for table in Rows.of(dataset, [*prompts, *answers, *labels]).tables()])
