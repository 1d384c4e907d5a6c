"""Prompts by a chat model's own template."""

import contextlib
from itertools import pairwise

import jinja2
from transformers import PreTrainedTokenizerBase

from hf_selection.text.arrays import Column, as_text, is_chat, list_offsets
from hf_selection.text.messages import read_messages

Chat = list[dict[str, str]]
Prompt = str | Chat
_ANSWER = "hfselectionanswer"


def prompts_of(sources: Column) -> list[Prompt]:
    """Each source as a text, or if it is a chat, as messages with a "role" and a text as "content"."""
    if not is_chat(sources.type):
        return as_text(sources).to_pylist()
    chats = sources.combine_chunks() if hasattr(sources, "chunks") else sources
    roles, texts = (values.to_pylist() for values in read_messages(chats.flatten()))
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts)]
    return [messages[start:end] for start, end in pairwise(list_offsets(chats))]


def as_chat(prompt: Prompt) -> Chat:
    if isinstance(prompt, list) and prompt:
        return prompt
    return [{"role": "user", "content": plain_text(prompt)}]


def plain_text(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(message["content"] for message in prompt)


def templated(tokenizer: PreTrainedTokenizerBase, prompt: Prompt) -> str:
    """The text after which the model answers. A chat whose roles the template refuses becomes one message."""
    try:
        return str(tokenizer.apply_chat_template(as_chat(prompt), tokenize=False, add_generation_prompt=True))
    except jinja2.TemplateError:
        chat = as_chat(plain_text(prompt))
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))


def answer_header(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The tokens that the chat template puts before an answer. None where it has none, or there is no template."""
    with contextlib.suppress(jinja2.TemplateError, TypeError, ValueError):
        before = str(tokenizer.apply_chat_template(as_chat("a"), tokenize=False))
        return tokenizer.encode(templated(tokenizer, "a").partition(before)[2], add_special_tokens=False)
    return []


def end_of_answer(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The token with which the template ends an answer, or else the one that ends any text."""
    if tokenizer.chat_template:
        chat = [*as_chat("a"), {"role": "assistant", "content": _ANSWER}]
        after = str(tokenizer.apply_chat_template(chat, tokenize=False)).partition(_ANSWER)[2]
        for token in tokenizer.encode(after, add_special_tokens=False):
            if token in tokenizer.added_tokens_decoder:
                return token
    end = tokenizer.eos_token_id
    return end if isinstance(end, int) else None
