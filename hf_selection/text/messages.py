"""Chat messages, as OpenAI's format and ShareGPT's write them."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

ASSISTANT = "assistant"
_KEYS = [("role", "content"), ("from", "value")]
_ROLES = {"human": "user", "gpt": ASSISTANT, "bot": ASSISTANT, "model": ASSISTANT, "developer": "system"}


class Messages(NamedTuple):
    """Each message's role, by OpenAI's name for it, and its text."""

    roles: pa.Array
    texts: pa.Array


def is_message(kind: pa.DataType) -> bool:
    """JSON is how `datasets` holds messages that differ in their keys or in the type of their content."""
    return isinstance(kind, pa.JsonType) or (pa.types.is_struct(kind) and keys_of(kind.names) is not None)


def keys_of(names: list[str] | Mapping[str, object]) -> tuple[str, str] | None:
    """The keys of the role and of the content."""
    return next((keys for keys in _KEYS if keys[0] in names and (keys[1] in names or "tool_calls" in names)), None)


def read_messages(messages: pa.Array) -> Messages:
    """Of content in parts, the text parts count. A tool call counts as its name and arguments."""
    keys = keys_of(messages.type.names) if pa.types.is_struct(messages.type) else None
    if keys and set(messages.type.names) == set(keys) and pa.types.is_string(messages.type.field(keys[1]).type):
        roles, texts = (pc.struct_field(messages, key) for key in keys)
    else:
        objects = as_objects(messages)
        roles = pa.array([str(one.get("role") or one.get("from") or "") for one in objects], pa.string())
        texts = pa.array([_text_of(one, _holds_json(messages.type)) for one in objects], pa.string())
    roles = pc.utf8_lower(roles.cast(pa.string()).fill_null(""))
    usual = pa.array(_ROLES.values()).take(pc.index_in(roles, value_set=pa.array(_ROLES)))
    return Messages(pc.coalesce(usual, roles), texts.cast(pa.large_string()).fill_null(""))


def as_objects(messages: pa.Array) -> list[dict[str, object]]:
    values = messages.to_pylist()
    if isinstance(messages.type, pa.JsonType):
        values = [value and json.loads(value) for value in values]
    return [value if isinstance(value, dict) else {"content": value} for value in values]


def _holds_json(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and "content" in kind.names and isinstance(kind.field("content").type, pa.JsonType)


def _text_of(message: dict[str, object], content_is_json: bool) -> str:
    content = message.get("content") or message.get("value")
    if content_is_json and isinstance(content, str):
        content = json.loads(content)
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else []:
        call = json.loads(call) if isinstance(call, str) else call
        function = call.get("function") or call
        texts += [function.get("name"), function.get("arguments")]
    return "\n".join(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False) for text in texts if text)
