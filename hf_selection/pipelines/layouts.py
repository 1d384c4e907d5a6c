"""Telling what kind of data a table holds, by the usual names and types of its columns."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
from datasets import Dataset

from hf_selection.checks.tags import holds_tags
from hf_selection.data.arguments import quoted
from hf_selection.data.fields import find_column, type_of
from hf_selection.publishing.quoting import has_text_column
from hf_selection.publishing.tasks import Kind, Layout
from hf_selection.text.arrays import is_chat

_LABELS = ("label", "labels", "ner_tags", "tags", "class", "category", "intent", "sentiment", "topic", "target")
_TEXTS = ("text", "tokens", "words", "sentence", "review", "content", "body", "tweet", "comment", "utterance", "query")
_LONE_TEXTS = ("question", "message", "title", "headline")  # which are the text only where nothing else is
CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat")
_LABELLED_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "answer"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("title", "content"),
    ("title", "text"),
)
_ANSWERS = (
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("question", "answer"),
)
_PAIRS = (
    ("abstract", "title"),
    ("article", "highlights"),
    ("document", "summary"),
    ("dialogue", "summary"),
    ("text", "summary"),
    ("source", "target"),
    ("input", "output"),
)
_HOW = "with `text=` and `label=`, or with `source=` and `target=`."
_GROUPS = (_LABELS, _TEXTS, _LONE_TEXTS, CHAT_COLUMNS, *_LABELLED_PAIRS, *_ANSWERS, *_PAIRS)
USUAL_NAMES = list(dict.fromkeys([name for group in _GROUPS for name in group] + ["chosen", "rejected", "translation"]))


def find_layout(
    train: Dataset, text: Sequence[str], label: str | None, pair: tuple[str, str] | None, vectors: str | None
) -> Layout:
    """The layout that the given columns, and else the usual names, say.

    Raises:
        ValueError: They fit no layout, or several.
    """
    columns = _Columns(train)
    if pair is not None:
        return _of_pair(train, *pair)
    found = columns.labelled(list(text), label, vectors)
    if text and not found:
        found = [_of_chat(text[0]) if len(text) == 1 and columns.is_chat(text[0]) else Layout("texts", list(text))]
    elif not (text or label or vectors):
        others = columns.preferences() or columns.chats() or columns.pairs()
        found += [one for one in others if not any(set(one.text) == set(known.text) for known in found)]
        found = found or [Layout("texts", [name]) for name in columns.present(_TEXTS[:1])]
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"This could be {', or '.join(map(str, found))}. Say which, {_HOW}")
    raise ValueError(f"The columns {quoted(train.column_names)} do not tell what this is. Name them {_HOW}")


class _Columns:
    def __init__(self, train: Dataset) -> None:
        self._train = train

    def present(self, names: Iterable[str]) -> list[str]:
        """The dataset's own spellings of those of these columns that it has."""
        return list(filter(None, (find_column(self._train.column_names, name) for name in names)))

    def texts(self, names: Iterable[str]) -> list[str]:
        return [name for name in self.present(names) if has_text_column(self._train, name)]

    def is_chat(self, name: str) -> bool:
        return is_chat(type_of(self._train.data.schema, name))

    def labelled(self, text: list[str], label: str | None, vectors: str | None) -> list[Layout]:
        labels = [label] if label else self.present(_LABELS[:1]) or self.present(_LABELS)
        choices = [text] if text else self._text_choices()
        if vectors and not choices:
            choices = [[]]
        layouts = []
        for one in labels:
            for names in choices:
                kind: Kind = "tags" if holds_tags(self._train, names, one) else "labels"
                if one not in names:
                    layouts.append(Layout(kind, names, one, vectors=vectors))
        return [one for one in layouts if one.kind == "tags"] or layouts

    def _text_choices(self) -> list[list[str]]:
        pairs = [names for names in map(self.texts, _LABELLED_PAIRS) if len(names) == 2]
        singles = self.texts(_TEXTS[:2]) or self.texts(_TEXTS) or self.texts(_LONE_TEXTS)
        return pairs or [[name] for name in singles]

    def preferences(self) -> list[Layout]:
        sides = self.texts(["chosen", "rejected"])
        if len(sides) < 2:
            return []
        prompts = self.texts(["prompt", "question", "instruction"])[:1]
        pair = None
        if self.is_chat(sides[0]):
            pair = prompts[0] if prompts else f"{sides[0]}.prompt", f"{sides[0]}.answer"
        elif prompts:
            pair = prompts[0], sides[0]
        return [Layout("preferences", [*prompts, *sides], pair=pair)]

    def chats(self) -> list[Layout]:
        return [_of_chat(name) for name in self.present(CHAT_COLUMNS) if self.is_chat(name)]

    def pairs(self) -> list[Layout]:
        answers = [names for names in map(self.texts, _ANSWERS) if len(names) == 2]
        for names in answers:  # Alpaca, Dolly and sets of questions give what the prompt is about apart
            names[0] = "+".join([names[0], *self.texts(["input", "context"])])
        found = answers or [names for names in map(self.texts, _PAIRS) if len(names) == 2]
        for name in self.present(["translation"]):
            kind = self._train.data.schema.field(name).type
            languages = [f"{name}.{one}" for one in kind.names] if pa.types.is_struct(kind) else []
            found += [[languages[0], other] for other in languages[1:]]
        return [_of_pair(self._train, *names) for names in found]


def _of_chat(name: str) -> Layout:
    return Layout("chats", [name], pair=(f"{name}.prompt", f"{name}.answer"))


def _of_pair(train: Dataset, source: str, target: str) -> Layout:
    is_answer = target.strip().lower() in {answer for _, answer in _ANSWERS}
    kind: Kind = "chats" if is_answer or is_chat(type_of(train.data.schema, target)) else "pairs"
    return Layout(kind, [source, target], pair=(source, target))
