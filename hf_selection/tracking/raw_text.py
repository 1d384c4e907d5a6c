"""Knowing raw rows by their text, when training saw only their tokens.

How the user made tokens of the text is not known, so the usual ways are tried. One that gives the trained tokens proves
which row is which. Under any other template, the rows' rarest tokens can still show that the order is the same.
"""

import contextlib
import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any, Literal

import jinja2
import numpy as np
import pyarrow as pa
import regex
from datasets import Dataset

from hf_selection.data.identity import content_columns
from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import as_text, is_chat, is_list, is_text
from hf_selection.tracking.tokens import NO_WITNESS, TokenEvidence

_MOST_COLUMNS = 4
_ROWS_SAMPLED = 256
_CHUNK_BYTES = 1 << 22
_FEWEST_TELLING_ROWS = 10
_CHAT_OPTIONS = ("tools", "chat_template_kwargs")
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{N}]+")


@dataclass(frozen=True)
class _Way:
    """One way to make tokens of some columns.

    Attributes:
        form: How the columns are given to the tokenizer.
        cut: Who cuts a long row: the tokenizer, or the caller at either end.
    """

    columns: tuple[str, ...]
    form: Literal["text", "pair", "words", "chat"]
    prefix: str = ""
    separator: str = ""
    cut: Literal["tokenizer", "end", "start"] = "tokenizer"
    adds_special_tokens: bool = True

    def keys(self, table: pa.Table, evidence: TokenEvidence) -> np.ndarray:
        longest = evidence.facts.longest
        rows = self._tokenize(table, evidence)
        if self.cut != "tokenizer":
            rows = [ids[:longest] if self.cut == "end" else ids[-longest:] for ids in rows]
        return evidence.keys_of(rows)

    def _tokenize(self, table: pa.Table, evidence: TokenEvidence) -> list[list[int]]:
        tokenizer = evidence.vocabulary.tokenizer
        columns = [table[name] for name in self.columns]
        firsts: list[str] | list[list[str]]
        seconds = None
        if self.form == "words":
            firsts = [[word or "" for word in words or []] for words in columns[0].to_pylist()]
        elif self.form == "chat":
            firsts = [self._templated(row, evidence) for row in Dataset(table, fingerprint="chats")]
        elif self.form == "pair":
            firsts, seconds = (as_text(column).to_pylist() for column in columns)
        else:
            end = (tokenizer.eos_token or "") if self.cut == "start" else ""  # as TRL has it
            parts = zip(*(as_text(column).to_pylist() for column in columns))
            firsts = [self.prefix + self.separator.join(texts) + end for texts in parts]
        return tokenizer(
            firsts,
            seconds,
            is_split_into_words=self.form == "words",
            add_special_tokens=self.adds_special_tokens,
            truncation=self.cut == "tokenizer",
            max_length=evidence.facts.longest if self.cut == "tokenizer" else None,
            return_attention_mask=False,
            verbose=False,
        )["input_ids"]

    def _templated(self, row: Any, evidence: TokenEvidence) -> str:
        """As TRL does it: with the row's tools and options, and with ShareGPT's keys renamed."""
        turns = [turn for name in self.columns for turn in row[name] or []]
        chat = [{_SHAREGPT_KEYS.get(key, key): value for key, value in turn.items()} for turn in turns]
        tools = row.get("tools") or None
        options: dict[str, Any] = {"tools": json.loads(tools) if isinstance(tools, str) else tools}
        options |= row.get("chat_template_kwargs") or {}
        with contextlib.suppress(jinja2.TemplateError, TypeError, ValueError):  # it is then not what was trained on
            return str(evidence.vocabulary.tokenizer.apply_chat_template(chat, tokenize=False, **options))
        return ""


def text_columns(dataset: Dataset) -> list[str]:
    """The largest columns of texts or chats."""
    names = [field.name for field in dataset.data.schema if is_text(field.type)]
    return content_columns(dataset, names)[:_MOST_COLUMNS]


def tokenized_keys(dataset: Dataset, evidence: TokenEvidence) -> Iterator[np.ndarray]:
    """The keys of the dataset's rows, by each of the ways that explain most of a sample of them."""
    names = text_columns(dataset)
    if not len(dataset) or not names:
        return
    rows = Rows.of(dataset, [*names, *(name for name in _CHAT_OPTIONS if name in dataset.column_names)])
    sample = rows.sample(_ROWS_SAMPLED)
    trained = np.unique(evidence.keys)
    hits = {}
    for way in _ways(rows.table.schema, evidence):
        keys = way.keys(sample, evidence)
        nearest = trained[np.minimum(np.searchsorted(trained, keys), len(trained) - 1)]
        hits[way] = int(np.count_nonzero(nearest == keys))
        if hits[way] == len(sample):
            yield _all_keys(rows, way, evidence)
    best = max(hits.values(), default=0)
    for way in hits:
        if 0 < hits[way] == best < len(sample):
            yield _all_keys(rows, way, evidence)


def _all_keys(rows: Rows, way: _Way, evidence: TokenEvidence) -> np.ndarray:
    keys = []
    with progress_bar("Matching rows by their text", len(rows)) as progress:
        for table in rows.tables(_CHUNK_BYTES):
            keys.append(way.keys(table, evidence))
            progress.update(len(table))
    return np.concatenate(keys)


def _ways(schema: pa.Schema, evidence: TokenEvidence) -> Iterator[_Way]:
    """The commonest first."""
    texts = [field.name for field in schema if is_text(field.type) and not is_chat(field.type)]
    chats = [field.name for field in schema if is_chat(field.type) and field.name not in _CHAT_OPTIONS]
    prefix = evidence.facts.prefix
    layouts = [_Way((name,), "text") for name in texts]
    layouts += [_Way((name,), "words") for name in texts if is_list(schema.field(name).type)]
    layouts += [_Way((name,), "text", prefix + space) for name, space in product(texts, [" ", ""]) if prefix]
    layouts += [_Way(pair, "pair") for pair in permutations(texts, 2)]
    layouts += [_Way(pair, "text", separator=gap) for gap, pair in product(["", " ", "\n"], permutations(texts, 2))]
    if evidence.vocabulary.tokenizer.chat_template:
        groups = [*permutations(chats, 1), *permutations(chats, 2)]
        layouts += [_Way(names, "chat", adds_special_tokens=False) for names in groups]
    for layout in layouts:
        yield layout
        yield replace(layout, cut="end")
        yield replace(layout, cut="start")
        yield replace(layout, adds_special_tokens=not layout.adds_special_tokens)


def is_in_trained_order(dataset: Dataset, evidence: TokenEvidence) -> bool:
    """Whether every row's text holds the rarest tokens of the trained row at its position, and that is no accident."""
    names = content_columns(dataset, [field.name for field in dataset.data.schema if "string" in str(field.type)])
    if len(dataset) != len(evidence.keys) or not names:
        return False
    tokenizer = evidence.vocabulary.tokenizer
    words = {
        token: _letters(str(tokenizer.decode([token])))
        for token in np.unique(evidence.witnesses).tolist()
        if token != NO_WITNESS
    }
    witnesses = [[words[token] for token in tokens if words.get(token)] for tokens in evidence.witnesses.tolist()]
    absent: set[str] = set()
    telling_rows = 0
    previous: list[str] = []
    for text, own in zip(_letters_by_row(dataset, names), witnesses):
        absent.update(word for word in own if word not in text)
        telling_rows += any(word not in text for word in previous) and all(word in text for word in own)
        previous = own
    if telling_rows < max(1, min(_FEWEST_TELLING_ROWS, len(dataset) // 2)) or len(absent) > _FEWEST_TELLING_ROWS:
        return False
    # A word that no row holds came from the template. One that another row holds shows that rows have moved.
    return not absent or not any(word in text for text in _letters_by_row(dataset, names) for word in absent)


def _letters_by_row(dataset: Dataset, names: list[str]) -> Iterator[str]:
    for table in Rows.of(dataset, names).tables(_CHUNK_BYTES):
        for row in table.to_pylist():
            yield _letters(" ".join(_strings_in(row)))


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _letters(text: str) -> str:
    """Without what tokenizers drop or change: case, accents, spaces and punctuation."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKD", text).casefold())
