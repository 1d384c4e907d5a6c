"""Beam search that sets a row aside as soon as it is finished.

That of transformers runs every row of a batch until the last one is finished. This one follows the same rules, and
writes the same texts. `generate` prepares its inputs, and calls it as `custom_generate`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    GenerationConfig,
    PreTrainedModel,
    StoppingCriteriaList,
)
from transformers.modeling_outputs import BaseModelOutput

from hf_selection.models.devices import token_budget

_NEVER = -1e9
_ENCODER_PASSES = 4  # for a full batch
# Any other setting may hold something for each row of the batch, or ask for another kind of search or of result.
_KNOWN_SETTINGS = {
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id", "bad_words_ids", "suppress_tokens"),
    *("max_new_tokens", "min_new_tokens", "min_length", "no_repeat_ngram_size", "repetition_penalty"),
    *("num_beams", "num_return_sequences", "early_stopping", "length_penalty", "renormalize_logits"),
    *("use_cache", "transformers_version", "_from_model_config"),
}


def suits(config: GenerationConfig) -> bool:
    """Whether these settings ask for a plain beam search."""
    settings = {name for name, value in config.to_diff_dict().items() if value}
    return settings <= _KNOWN_SETTINGS and not isinstance(config.decoder_start_token_id, list)


def generate(model: Any, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """Each row's best sequences, by a model whose beams share their cross-attention."""
    # The encoder is faster on a few rows at a time, whose states stay in the processor's cache.
    rows = max(1, token_budget(input_ids.device) // _ENCODER_PASSES // input_ids.shape[1])
    encoder = model.get_encoder()
    parts = zip(input_ids.split(rows), attention_mask.split(rows))
    states = torch.cat([encoder(input_ids=ids, attention_mask=mask)[0] for ids, mask in parts])
    encoded = BaseModelOutput(states)
    return model.generate(encoder_outputs=encoded, attention_mask=attention_mask, custom_generate=_beam_search)


def _beam_search(
    model: PreTrainedModel,
    input_ids: Tensor,
    logits_processor: Callable[[Tensor, Tensor], Tensor],
    stopping_criteria: StoppingCriteriaList,
    generation_config: GenerationConfig,
    **inputs: Any,
) -> Tensor:
    beams = generation_config.num_beams
    # Enough for all beams to go on, even if each has first offered every end token.
    offers = beams * (1 + max(1, np.size(generation_config.eos_token_id)))
    decoder = _Decoder(model, inputs)
    results = [_Finished(generation_config, input_ids.shape[1]) for _ in range(len(input_ids) // beams)]
    unfinished = results
    sequences = input_ids
    scores = torch.full((len(results), beams), _NEVER, device=input_ids.device)
    scores[:, 0] = 0  # the beams start alike, so only one may offer tokens

    while unfinished:
        log_probabilities = logits_processor(sequences, decoder.next_logits(sequences).log_softmax(-1, torch.float32))
        scores, parents, tokens = _best_offers(log_probabilities, scores, offers)
        offered = torch.cat([sequences[parents], tokens[..., None]], -1)
        has_ended = stopping_criteria(offered.flatten(0, 1), None).view(scores.shape)
        offered_scores = scores.tolist()  # all at once, as each reading waits for the device
        for row, place in has_ended[:, :beams].nonzero().tolist():
            unfinished[row].add(offered[row, place], offered_scores[row][place])

        scores, places = (scores + has_ended * _NEVER).topk(beams)
        length = offered.shape[-1]
        rows = _close_ranks([one.may_improve(best, length) for one, best in zip(unfinished, scores[:, 0].tolist())])
        unfinished = [unfinished[row] for row in rows]
        scores = scores[rows]
        sequences = offered.take_along_dim(places[..., None], 1)[rows].flatten(0, 1)
        decoder.keep(rows, parents.gather(1, places)[rows].flatten())

    best = [sequence for one in results for sequence in one.best()]
    return pad_sequence(best, batch_first=True, padding_value=generation_config.pad_token_id)


def _best_offers(log_probabilities: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of each row's best continuations: the scores, the beams that they continue, and their tokens."""
    rows, beams = scores.shape
    gains, tokens = log_probabilities.topk(min(count, log_probabilities.shape[1]))
    totals, places = (gains + scores.view(-1, 1)).view(rows, -1).topk(count)
    first_beams = beams * torch.arange(rows, device=scores.device)[:, None]
    return totals, first_beams + places // gains.shape[1], tokens.view(rows, -1).gather(1, places)


def _close_ranks(stays: list[bool]) -> list[int]:
    """The rows that stay. The last ones fill the gaps, so that few have to move."""
    rows = [row for row, one in enumerate(stays) if one]
    return [place if stays[place] else rows.pop() for place in range(len(rows))]


class _Finished:
    """A row's best finished sequences."""

    def __init__(self, config: GenerationConfig, prompt_length: int) -> None:
        self._config = config
        self._prompt_length = prompt_length
        self._scored: list[tuple[float, Tensor]] = []

    def add(self, sequence: Tensor, log_probability: float) -> None:
        self._scored.append((self._score(log_probability, len(sequence)), sequence))
        self._scored.sort(key=lambda pair: -pair[0])
        del self._scored[self._config.num_beams :]

    def may_improve(self, log_probability: float, length: int) -> bool:
        """Given the likeliest beam that goes on."""
        config = self._config
        if len(self._scored) < config.num_beams:
            return True
        if config.early_stopping is True or length >= config.max_length:
            return False
        may_gain_by_length = config.early_stopping == "never" and config.length_penalty > 0
        return self._score(log_probability, config.max_length if may_gain_by_length else length) > self._scored[-1][0]

    def best(self) -> list[Tensor]:
        return [sequence for _, sequence in self._scored[: self._config.num_return_sequences]]

    def _score(self, log_probability: float, length: int) -> float:
        return log_probability / (length - self._prompt_length) ** self._config.length_penalty


class _Decoder:
    """The model, and what it remembers. Its cross-attention cache has an entry a row, and all else one a beam."""

    def __init__(self, model: PreTrainedModel, inputs: dict[str, Any]) -> None:
        cache_name = "cache" if "cache" in inputs else "past_key_values"  # by the version of transformers
        self._cache = inputs[cache_name]
        self._forward = partial(model, use_cache=True, **{cache_name: self._cache})
        self._encoded = inputs["encoder_outputs"][0]
        self._mask = inputs["attention_mask"]

    def next_logits(self, sequences: Tensor) -> Tensor:
        outputs = self._forward(
            encoder_outputs=(self._encoded[: len(sequences)],),  # once it is cached, only its shape is read
            attention_mask=self._mask,
            decoder_input_ids=sequences[:, self._cache.get_seq_length() :],
        )
        return outputs.logits[:, -1]

    def keep(self, rows: list[int], parents: Tensor) -> None:
        """Go on with these rows, from these of their beams."""
        self._cache.self_attention_cache.reorder_cache(parents)
        self._mask = self._mask[parents]
        for layer in self._cache.cross_attention_cache.layers:
            layer.keys = _in_place(layer.keys, rows)
            layer.values = _in_place(layer.values, rows)


def _in_place(tensor: Tensor, rows: list[int]) -> Tensor:
    """`tensor[rows]`, without a copy of the rows that keep their places."""
    places = [place for place, row in enumerate(rows) if place != row]
    if places:
        tensor[places] = tensor[[rows[place] for place in places]]
    return tensor[: len(rows)]
