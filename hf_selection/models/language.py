"""A causal or encoder-decoder model that says how likely each token of a given answer is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from hf_selection.models import devices
from hf_selection.models.batching import Batcher, attention_mask, pad
from hf_selection.models.chat import Prompt, end_of_answer, plain_text, templated
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.pretrained import Pretrained
from hf_selection.models.prompts import can_write

_MOST_TOKENS_AT_ONCE = 8192  # as each of an answer's has a logit for the whole vocabulary
_LOGITS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Exchange:
    """The tokens of a prompt, and of the answer to it."""

    prompt: list[int]
    answer: list[int]


@dataclass(frozen=True)
class Losses:
    """The cross-entropy of each token of an answer, and that of ending the answer or the line at its last token."""

    tokens: np.ndarray
    stopping: float


class LanguageModel(Pretrained):
    """It reads a prompt through its chat template, if it has one.

    Raises:
        ValueError: The model is an encoder.
    """

    def __init__(self, name: str, revision: str | None, dtype: str) -> None:
        config = Checkpoint(name, revision).config
        if not can_write(config):
            raise ValueError(f"{name} does not predict text. Choose a decoder-only or an encoder-decoder model.")
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        super().__init__(name, revision, kind, dtype)

    @cached_property
    def end(self) -> int | None:
        return end_of_answer(self.tokenizer)

    def prompt_tokens(self, prompts: list[Prompt]) -> list[list[int]]:
        tokenizer = self.tokenizer
        if self.config.is_encoder_decoder:
            return tokenizer(list(map(plain_text, prompts)), verbose=False)["input_ids"]
        if tokenizer.chat_template:
            texts = [templated(tokenizer, prompt) for prompt in prompts]
            return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        start = next((one for one in (tokenizer.bos_token_id, tokenizer.eos_token_id) if isinstance(one, int)), 0)
        texts = [f"{plain_text(prompt)}\n\n" for prompt in prompts]
        return [[start, *ids] for ids in tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]]

    def answer_tokens(self, answers: list[str]) -> list[list[int]]:
        """Each with the token that ends it."""
        if self.config.is_encoder_decoder:
            return self.tokenizer(text_target=answers, verbose=False)["input_ids"]
        rows = self.tokenizer(answers, add_special_tokens=False, verbose=False)["input_ids"]
        return rows if self.end is None else [[*ids, self.end] for ids in rows]

    def losses(self, exchanges: list[Exchange]) -> list[Losses]:
        model = self._model  # loaded here, as a batch that runs out of memory is taken to be too large
        costs = [len(one.prompt) + len(one.answer) for one in exchanges]
        return self._batcher.run(lambda batch: self._batch(model, [exchanges[row] for row in batch]), costs)

    @cached_property
    def _stops(self) -> list[int]:
        """The tokens that end an answer or a line. A complete list could go on, but not on the same line."""
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return [token for token, text in enumerate(texts) if token == self.end or text.lstrip(" ").startswith("\n")]

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(min(_MOST_TOKENS_AT_ONCE, devices.token_budget(devices.default_device()) // 4))

    def _batch(self, model: Any, exchanges: list[Exchange]) -> list[Losses]:
        padding = self.tokenizer.pad_token_id or 0
        prompts = [one.prompt for one in exchanges]
        if self.config.is_encoder_decoder:
            start = model.generation_config.decoder_start_token_id
            decoded = pad([[start, *one.answer[:-1]] for one in exchanges], padding)
            inputs = {"input_ids": pad(prompts, padding), "attention_mask": attention_mask(prompts)}
            inputs["decoder_input_ids"] = decoded
            firsts = [0] * len(exchanges)
        else:  # padding comes last, where no token attends to it
            inputs = {"input_ids": pad([one.prompt + one.answer[:-1] for one in exchanges], padding)}
            firsts = [len(prompt) - 1 for prompt in prompts]
        lengths = [len(one.answer) for one in exchanges]
        lines = np.repeat(np.arange(len(exchanges)), lengths)
        places = np.concatenate([first + np.arange(length) for first, length in zip(firsts, lengths)])

        # The head is handed the answers' positions alone. What the model then does to its logits, it still does.
        hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][lines, places][None])
        try:
            logits = model(**{name: ids.to(model.device) for name, ids in inputs.items()}, use_cache=False).logits[0]
        finally:
            hook.remove()
        answers = torch.tensor([token for one in exchanges for token in one.answer], device=logits.device)
        block = max(1, _LOGITS_AT_ONCE // logits.shape[1]) if logits.device.type == "cpu" else len(logits)
        parts = zip(logits.split(block), answers.split(block))
        losses = torch.cat(
            [torch.nn.functional.cross_entropy(one.float(), gold, reduction="none") for one, gold in parts]
        )
        ends = np.cumsum(lengths)
        stopping = -logits[ends - 1].float().log_softmax(1)[:, self._stops].logsumexp(1)
        return list(map(Losses, np.split(losses.cpu().numpy(), ends[:-1]), stopping.tolist()))
