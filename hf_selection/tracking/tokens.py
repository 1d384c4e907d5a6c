"""What is kept of each trained row's tokens, to know the raw row by its text later. It is never the text itself."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa
from datasets import Dataset
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from hf_selection.data.keys import sequence_keys
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import is_list, list_offsets, offsets_of
from hf_selection.text.index import Ragged

INPUT_IDS = "input_ids"
NO_WITNESS = -1
_WITNESSES = 2
_TEMPLATE_FRACTION = 0.9  # a token that so many rows hold tells nothing of any
_ROWS_SAMPLED = 200
_CHUNK_BYTES = 1 << 22


class Vocabulary:
    """A tokenizer in a form that can be stored, and that using it cannot change for the caller."""

    def __init__(self, packed: bytes, live: PreTrainedTokenizerBase | None = None) -> None:
        self.packed = packed
        self._live = live

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> Vocabulary:
        """A tokenizer that is written in Python cannot be stored, and serves only as long as this process lives."""
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None:
            return cls(b"", tokenizer)
        options = {name: str(token) for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
        options |= {"chat_template": tokenizer.chat_template, "truncation_side": tokenizer.truncation_side}
        return cls(zlib.compress(json.dumps([backend.to_str(), options]).encode(), level=1))

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        if self._live is not None:
            return self._live
        backend, options = json.loads(zlib.decompress(self.packed))
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(backend), **options)

    @property
    def is_usable(self) -> bool:
        return bool(self.packed) or self._live is not None


@dataclass(frozen=True)
class TokenFacts:
    """What holds for all rows.

    Attributes:
        longest: The most tokens in a row, to which texts were cut if any was.
        prefix: The text that all rows begin with, such as "summarize:".
        special_ids: The tokens that are left out of the keys, so that padding and end marks do not count.
    """

    longest: int
    prefix: str
    special_ids: list[int]


@dataclass(frozen=True)
class TokenEvidence:
    """The trained tokens, as far as they are kept.

    Attributes:
        keys: Of each row's tokens.
        witnesses: Each row's rarest tokens, or `NO_WITNESS`.
    """

    vocabulary: Vocabulary
    facts: TokenFacts
    keys: np.ndarray
    witnesses: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, tokenizer: PreTrainedTokenizerBase) -> TokenEvidence | None:
        """None where the rows hold no plain list of tokens."""
        kind = dataset.data.schema.field(INPUT_IDS).type if INPUT_IDS in dataset.column_names else pa.null()
        if not (is_list(kind) and pa.types.is_integer(kind.value_type) and len(dataset)):
            return None
        rows = Rows.of(dataset, [INPUT_IDS])
        special_ids = _special_ids(tokenizer)
        keys = []
        longest = 0
        holders = np.zeros(0, np.int64)
        for ids in _token_chunks(rows):
            content = without(ids, special_ids)
            keys.append(sequence_keys(*content))
            longest = max(longest, int(ids.lengths.max()))
            holders = _with_holders(holders, content)

        by_rarity = np.argsort(holders, kind="stable")
        by_rarity = by_rarity[holders[by_rarity] <= max(1, _TEMPLATE_FRACTION * len(rows))]
        ranks = np.full(len(holders), len(by_rarity))
        ranks[by_rarity] = np.arange(len(by_rarity))
        witnesses = [_rarest(without(ids, special_ids), ranks, by_rarity) for ids in _token_chunks(rows)]
        facts = TokenFacts(longest, _common_prefix(rows, tokenizer, special_ids), special_ids)
        return cls(Vocabulary.of(tokenizer), facts, np.concatenate(keys), np.concatenate(witnesses))

    def keys_of(self, rows: list[list[int]]) -> np.ndarray:
        """The keys that these tokenized rows would have."""
        ids = _as_ragged(pa.array(rows, pa.list_(pa.int64())))
        return sequence_keys(*without(ids, self.facts.special_ids))


def without(ids: Ragged, special_ids: list[int]) -> Ragged:
    stays = ~np.isin(ids.values.view(np.int64), special_ids) & (ids.values.view(np.int64) >= 0)
    return Ragged(ids.values[stays], offsets_of(ids.sums(stays).astype(np.int64)))


def _special_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return sorted(added.union(tokenizer.all_special_ids) - {tokenizer.unk_token_id})


def _token_chunks(rows: Rows) -> Iterator[Ragged]:
    for table in rows.tables(_CHUNK_BYTES):
        yield _as_ragged(table.column(0).combine_chunks())


def _as_ragged(lists: pa.Array) -> Ragged:
    values = lists.flatten().fill_null(-1).to_numpy().astype(np.int64)
    return Ragged(values.view(np.uint64), list_offsets(lists))


def _with_holders(holders: np.ndarray, content: Ragged) -> np.ndarray:
    """For each token, the number of rows that hold it, with these rows counted in."""
    once_a_row = content.values[content.occurrences().counts > 0].view(np.int64)
    counts = np.bincount(once_a_row, minlength=len(holders))
    counts[: len(holders)] += holders
    return counts


def _rarest(content: Ragged, ranks: np.ndarray, by_rarity: np.ndarray) -> np.ndarray:
    """A line for each row, with its rarest tokens among those in `by_rarity`."""
    unranked = len(by_rarity)
    remaining = ranks[content.values.view(np.int64)]
    filled = np.flatnonzero(content.lengths)
    best = np.full((len(content.lengths), _WITNESSES), unranked)
    for place in range(_WITNESSES if len(filled) else 0):
        best[filled, place] = np.minimum.reduceat(remaining, content.offsets[filled])
        remaining[remaining == np.repeat(best[:, place], content.lengths)] = unranked
    return np.append(by_rarity, NO_WITNESS)[best].astype(np.int32)


def _common_prefix(rows: Rows, tokenizer: PreTrainedTokenizerBase, special_ids: list[int]) -> str:
    sample = without(_as_ragged(rows.sample(_ROWS_SAMPLED).column(0).combine_chunks()), special_ids).tolist()
    if len({tuple(ids) for ids in sample}) < 3:  # so few rows may share more than a template
        return ""
    shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sample))
    return str(tokenizer.decode([tokens[0] for tokens in shared]))
