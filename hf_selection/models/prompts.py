"""Turning sources into model inputs, the same way for training and for generation."""

from collections.abc import Sequence

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from hf_selection.models.checkpoint import longest_input

PROMPT_SETTING = "hf_selection_prompt"  # where a model that `curate` trained keeps its prompt, in its config
_SLOT = "{source}"
_MOST_CHARACTERS_A_TOKEN = 32


def default_prompt(config: PreTrainedConfig) -> str:
    remembered = getattr(config, PROMPT_SETTING, None)
    if remembered:
        return remembered
    if not config.is_encoder_decoder:
        return _SLOT + "\n\nTitle:"
    return "summarize: " + _SLOT if "t5" in config.model_type else _SLOT


class Prompter:
    """Fills a template and tokenizes it. A long input loses the end of its source, never the template's.

    Attributes:
        continues: Whether the model writes on after the prompt, as a decoder-only one does.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        config: PreTrainedConfig,
        prompt: str | None,
        max_length: int,
        target_length: int = 0,
    ) -> None:
        self.tokenizer = tokenizer
        self.prompt = prompt or default_prompt(config)
        self.continues = not config.is_encoder_decoder
        if self.prompt.count(_SLOT) != 1:
            raise ValueError(
                f"The prompt must hold {_SLOT} once, as in 'summarize: {_SLOT}', but it is {self.prompt!r}."
            )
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

    def __call__(self, sources: list[str]) -> list[list[int]]:
        most_characters = self.max_length * _MOST_CHARACTERS_A_TOKEN
        return [self._cut(ids) for ids in self._tokenize([source[:most_characters] for source in sources])]

    def _cut(self, ids: list[int]) -> list[int]:
        if len(ids) <= self.max_length:
            return ids
        return ids[: self.max_length - self._tail] + ids[len(ids) - self._tail :]

    def _tokenize(self, sources: list[str]) -> list[list[int]]:
        prompts = [self.prompt.replace(_SLOT, source) for source in sources]
        rows = self.tokenizer(prompts, verbose=False)["input_ids"]
        if self.continues:  # an end token after the prompt would tell the model to start a new text
            return [ids[:-1] if ids[-1:] == [self.tokenizer.eos_token_id] else ids for ids in rows]
        return rows


def _common_ending(one: Sequence[int], other: Sequence[int]) -> int:
    length = 0
    while length < min(len(one), len(other)) and one[-1 - length] == other[-1 - length]:
        length += 1
    return length
