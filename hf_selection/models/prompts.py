"""Turning sources into model inputs, the same way for training and for generation."""

from collections.abc import Sequence

import transformers
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from hf_selection.models.chat import Prompt, plain_text, templated
from hf_selection.models.checkpoint import longest_input

# Where a model that `curate` trained keeps its prompt, and whether that goes into the chat template, in its config.
_PROMPT_SETTING, _CHAT_SETTING = "hf_selection_prompt", "hf_selection_chat"
_SLOT = "{source}"
_MOST_CHARACTERS_A_TOKEN = 32


def can_write(config: PreTrainedConfig) -> bool:
    if config.is_encoder_decoder:
        return type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    # BERT and its kin have a causal class too, which sees the answer unless the model was made as a decoder.
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


def default_prompt(config: PreTrainedConfig) -> str:
    if not config.is_encoder_decoder:
        return _SLOT + "\n\nTitle:"
    return "summarize: " + _SLOT if "t5" in config.model_type else _SLOT


def default_request(target: str) -> str:
    """What a chat model is asked. The source of any target but a title or a summary is itself the request."""
    kind = target.strip().lower()
    return (
        f"Write a {kind} for this text. Reply with the {kind} alone.\n\n{_SLOT}"
        if kind in ("title", "summary")
        else _SLOT
    )


def check_prompt(prompt: str) -> str:
    if prompt.count(_SLOT) != 1:
        raise ValueError(f"The prompt must hold {_SLOT} once, as in 'summarize: {_SLOT}', but it is {prompt!r}.")
    return prompt


def filled(prompt: str, source: Prompt) -> Prompt:
    """The prompt with a source in it. Of a chat, it frames the last message."""
    if isinstance(source, str):
        return prompt.replace(_SLOT, source)
    return [*source[:-1], *(last | {"content": prompt.replace(_SLOT, last["content"])} for last in source[-1:])]


class Prompter:
    """Fills a template and tokenizes it. A long text loses its end, never the template's; a long chat its start.

    Attributes:
        continues: Whether the model writes on after the prompt, as a decoder-only one does.
        is_chat: Whether the prompt goes into the tokenizer's chat template.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        config: PreTrainedConfig,
        prompt: str | None,
        max_length: int,
        target_length: int = 0,
        *,
        target: str = "title",
        chat: bool | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.continues = not config.is_encoder_decoder
        remembered = getattr(config, _PROMPT_SETTING, None)
        can_chat = self.continues and bool(tokenizer.chat_template)
        if chat and not can_chat:
            raise ValueError("`chat=True` needs a decoder-only model whose tokenizer has a chat template.")
        self.is_chat = can_chat and bool(getattr(config, _CHAT_SETTING, not remembered) if chat is None else chat)
        usual = default_request(target) if self.is_chat else default_prompt(config)
        self.prompt = check_prompt(prompt or remembered or usual)
        self.max_length = max_length
        if getattr(config, "max_position_embeddings", None):
            reserved = target_length if self.continues else 0
            self.max_length = min(max_length, longest_input(tokenizer, config) - reserved)
        one, other = self._tokenize(["a", "1"])
        self._tail = _common_ending(one, other)  # the tokens of the template after the source
        if len(one) > self.max_length:
            raise ValueError(
                f"Only {self.max_length} tokens of input fit, too few for the prompt. Shorten it, or allow more."
            )

    def remember_in(self, config: PreTrainedConfig) -> None:
        setattr(config, _PROMPT_SETTING, self.prompt)
        setattr(config, _CHAT_SETTING, self.is_chat)

    def __call__(self, sources: Sequence[Prompt]) -> tuple[list[list[int]], list[bool]]:
        """Each source's tokens, and whether it was cut."""
        most_characters = self.max_length * _MOST_CHARACTERS_A_TOKEN
        rows = self._tokenize([source[:most_characters] if isinstance(source, str) else source for source in sources])
        cut = [self._cut(ids, has_turns=isinstance(one, list) and len(one) > 1) for ids, one in zip(rows, sources)]
        return cut, [len(ids) > self.max_length for ids in rows]

    def _cut(self, ids: list[int], *, has_turns: bool) -> list[int]:
        if len(ids) <= self.max_length or has_turns:
            return ids[-self.max_length :]
        return ids[: self.max_length - self._tail] + ids[len(ids) - self._tail :]

    def _tokenize(self, sources: Sequence[Prompt]) -> list[list[int]]:
        if self.is_chat:
            texts = [templated(self.tokenizer, filled(self.prompt, source)) for source in sources]
            return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        rows = self.tokenizer([self.prompt.replace(_SLOT, plain_text(one)) for one in sources], verbose=False)[
            "input_ids"
        ]
        if self.continues:  # an end token after the prompt would tell the model to start a new text
            return [ids[:-1] if ids[-1:] == [self.tokenizer.eos_token_id] else ids for ids in rows]
        return rows


def _common_ending(one: Sequence[int], other: Sequence[int]) -> int:
    length = 0
    while length < min(len(one), len(other)) and one[-1 - length] == other[-1 - length]:
        length += 1
    return length
