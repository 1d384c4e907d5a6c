"""The parts of a chat, which are named like the fields of an object: `messages.prompt` and `messages.answer`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.text.arrays import Column, as_text, list_offsets, offsets_of
from hf_selection.text.messages import ASSISTANT, as_objects, keys_of, read_messages

# The answer is the assistant's last message, and the prompt all before it. The other parts are all messages of a role.
PARTS = ("prompt", "answer", "system", "user", ASSISTANT)


def chat_part(chats: pa.ChunkedArray, part: str) -> pa.ChunkedArray:
    """The messages of each chat that belong to a part."""
    return pa.chunked_array([_part(chunk, part) for chunk in chats.chunks], pa.large_list(chats.type.value_type))


def with_answers(chats: Column, answers: Column) -> pa.Array:
    """The chats with these answers. Those that are the same stay as they are stored."""
    chats = chats.combine_chunks() if isinstance(chats, pa.ChunkedArray) else chats
    messages = as_objects(chats.flatten())
    is_json = isinstance(chats.type.value_type, pa.JsonType)
    offsets = list_offsets(chats)
    places = _answer_places(offsets, read_messages(chats.flatten()).roles)
    old = as_text(_part(chats, "answer")).to_pylist()
    rows = []
    some = next((one for one in messages if keys_of(one)), None) or getattr(chats.type.value_type, "names", [])
    role, content = keys_of(some) or ("role", "content")
    for start, end, place, before, answer in zip(offsets, offsets[1:], places, old, as_text(answers).to_pylist()):
        row = messages[start:end]
        if answer != before:
            message = messages[place] if place < end else {role: ASSISTANT if role == "role" else "gpt"}
            text = [{"type": "text", "text": answer}] if isinstance(message.get(content), list) else answer
            calls = {"tool_calls": None} if message.get("tool_calls") else {}
            row[place - start : place - start + 1] = [message | calls | {content: text}]
        rows.append([json.dumps(one, ensure_ascii=False) for one in row] if is_json else row)
    storage = pa.list_(pa.string()) if is_json else chats.type
    is_null = chats.is_null().to_numpy(zero_copy_only=False) & np.array([not row for row in rows], bool)
    return pa.array(rows, storage, mask=is_null).cast(chats.type)


def _part(chats: pa.Array, part: str) -> pa.Array:
    messages = chats.flatten()
    roles = read_messages(messages).roles
    offsets = list_offsets(chats)
    owners = np.repeat(np.arange(len(chats)), np.diff(offsets))
    if part in ("prompt", "answer"):
        after_answer = np.arange(len(messages)) - _answer_places(offsets, roles)[owners]
        belongs = after_answer < 0 if part == "prompt" else after_answer == 0
    else:
        is_other = pc.invert(pc.is_in(roles, pa.array(["system", ASSISTANT])))  # a tool's reply counts as the user's
        belongs = (is_other if part == "user" else pc.equal(roles, part)).to_numpy(zero_copy_only=False)
    counts = np.bincount(owners[belongs], minlength=len(chats))
    return pa.LargeListArray.from_arrays(offsets_of(counts), messages.filter(belongs))


def _answer_places(offsets: np.ndarray, roles: pa.Array) -> np.ndarray:
    """Where each chat's answer lies among all messages. A chat without one would have it at its end."""
    answers = np.append(-1, np.flatnonzero(pc.equal(roles, ASSISTANT).to_numpy(zero_copy_only=False)))
    last = answers[np.searchsorted(answers, offsets[1:]) - 1]
    return np.where(last >= offsets[:-1], last, offsets[1:])
