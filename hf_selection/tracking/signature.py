"""What is kept of the dataset that was trained on, to know its rows again: keys of their values, never the values."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from hf_selection.data import recipe
from hf_selection.data.columns import ROW_ID
from hf_selection.data.identity import content_columns, stored_pairing
from hf_selection.data.keys import column_keys, value_keys
from hf_selection.data.rows import Rows
from hf_selection.tracking import preferences
from hf_selection.tracking.format_1 import SampledSignature
from hf_selection.tracking.tokens import TokenEvidence

_FOLLOW_THE_TOKENS = ("attention_mask", "token_type_ids", "special_tokens_mask", "position_ids", "offset_mapping")
_MOST_OTHER_COLUMNS = 3  # of content, and as many of ids
_ROWS_SAMPLED = 1000


@dataclass(frozen=True)
class Signature:
    """The rows of a dataset that has positions. Of one whose rows cannot be read unobserved, only their number.

    Attributes:
        keys: By column, the key of each row's value.
        model_columns: Those of the columns that reached the collator.
        step_ids: Of the dataset's recipe.
        sampled: What a state in format 1 has in place of keys.
    """

    rows: int
    keys: dict[str, np.ndarray] = field(default_factory=dict)
    model_columns: list[str] = field(default_factory=list)
    step_ids: list[str] = field(default_factory=list)
    tokens: TokenEvidence | None = None
    sampled: SampledSignature | None = None

    @classmethod
    def of(
        cls,
        seen: Dataset,
        given: Dataset | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        end_token: str | None = None,
    ) -> Signature:
        """The signature of a training set.

        Args:
            seen: The dataset as the loader reads it.
            given: The same before the Trainer dropped the columns that the model does not take, such as the text.
            end_token: What the Trainer may have added to the texts.
        """
        model_columns = [name for name in seen.column_names if name not in _FOLLOW_THE_TOKENS]
        keys = {name: column_keys(seen, name) for name in model_columns}
        whole = given if given is not None and _is_view_of(seen, given) else seen
        if whole is not seen:
            keys |= {name: column_keys(whole, name) for name in _telling_columns(whole, seen.column_names)}
        of_preferences = preferences.preference_keys(whole, end_token)
        if of_preferences is not None:
            keys[preferences.KEY] = of_preferences
        step_ids = [step.id for step in recipe.steps_of(seen)]
        tokens = None if tokenizer is None else TokenEvidence.of(seen, tokenizer)
        return cls(len(seen), keys, model_columns, step_ids, tokens)

    def difference(self, other: Signature, dataset: Dataset | None) -> str | None:
        """How another run's training set differs from this one, where that can be told.

        Args:
            dataset: That training set, if it is a `Dataset`.
        """
        if other.rows != self.rows:
            return f"has {other.rows} rows, not {self.rows}"
        if self.sampled is not None and dataset is not None:
            return self.sampled.difference(dataset)
        for name in self.model_columns:
            if name in other.keys and not np.array_equal(self.keys[name], other.keys[name]):
                return f"has other values in {name!r}, or has them in another order"
        return None


def as_dataset(rows: object) -> Dataset | None:
    """The rows as Arrow, if they can be read without side effects. A torch dataset may draw random numbers."""
    if isinstance(rows, list) and rows and isinstance(rows[0], dict):
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError):
            return Dataset(pa.Table.from_pylist(rows), fingerprint="list")
    return rows if isinstance(rows, Dataset) else None


def _is_view_of(seen: Dataset, given: Dataset) -> bool:
    shared = {name: name for name in seen.column_names if name in given.column_names}
    pairing = stored_pairing(seen, given, shared)
    return pairing is not None and pairing.in_same_order


def _telling_columns(dataset: Dataset, taken: list[str]) -> list[str]:
    """The other columns that best tell rows apart: the largest ones of content, and those that look like ids."""
    others = [name for name in dataset.column_names if name not in {*taken, *_FOLLOW_THE_TOKENS}]
    content = content_columns(dataset, others)[:_MOST_OTHER_COLUMNS]
    ids = [name for name in others if name not in content and name != ROW_ID and looks_like_id(dataset, name)]
    return [*content, *ids[:_MOST_OTHER_COLUMNS], *([ROW_ID] if ROW_ID in others else [])]


def looks_like_id(dataset: Dataset, name: str) -> bool:
    """Whether a column holds whole numbers, or is called an id, and its values are mostly distinct."""
    is_integer = pa.types.is_integer(dataset.data.schema.field(name).type)
    if not is_integer and not name.lower().endswith("id"):
        return False
    sample = value_keys(Rows.of(dataset, [name]).sample(_ROWS_SAMPLED).column(0))
    return len(np.unique(sample)) > len(sample) / 2
