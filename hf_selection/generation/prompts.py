"""Turning sources into model inputs, the same way for training and for generation."""

from itertools import takewhile
from typing import Any

from hf_selection.core.checkpoint import longest_input

PROMPT_SETTING = "hf_selection_prompt"  # where a model that `curate` trained keeps its prompt, in its config
_SLOT = "{source}"
_MOST_CHARACTERS_A_TOKEN = 32


def default_prompt(config: Any) -> str:
    if prompt := getattr(config, PROMPT_SETTING, None):
        return prompt
    if not config.is_encoder_decoder:
        return _SLOT + "\n\nTitle:"
    return "summarize: " + _SLOT if "t5" in config.model_type else _SLOT


class Prompter:
    """Fills a template and tokenizes it. A long input loses the end of its source, never the template's."""

    def __init__(self, tokenizer: Any, config: Any, prompt: str | None, max_length: int, reserve: int = 0) -> None:
        self.tokenizer, self.prompt = tokenizer, prompt or default_prompt(config)
        self.continues = not config.is_encoder_decoder
        if self.prompt.count(_SLOT) != 1:
            raise ValueError(
                f"The prompt must hold {_SLOT} once, as in 'summarize: {_SLOT}', but it is {self.prompt!r}."
            )
        if getattr(config, "max_position_embeddings", None):
            max_length = min(max_length, longest_input(tokenizer, config) - reserve * self.continues)
        self.max_length = max_length
        one, other = self._tokenize(["a", "1"])
        self._tail = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one[::-1], other[::-1])))
        if len(one) > max_length:
            raise ValueError(
                f"Only {max_length} tokens of input fit, too few for the prompt. Shorten it, or allow more."
            )

    def __call__(self, sources: list[str]) -> list[list[int]]:
        rows = self._tokenize([source[: self.max_length * _MOST_CHARACTERS_A_TOKEN] for source in sources])
        head = self.max_length - self._tail
        return [ids if len(ids) <= self.max_length else ids[:head] + ids[len(ids) - self._tail :] for ids in rows]

    def _tokenize(self, sources: list[str]) -> list[list[int]]:
        rows = self.tokenizer([self.prompt.replace(_SLOT, source) for source in sources], verbose=False)["input_ids"]
        if self.continues:  # an end token after the prompt would tell the model to start a new text
            return [ids[:-1] if ids[-1:] == [self.tokenizer.eos_token_id] else ids for ids in rows]
        return rows
