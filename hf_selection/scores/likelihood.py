"""How much a source helps a language model to predict its target."""

import copy
from typing import Self

import numpy as np
import pyarrow as pa

from hf_selection.data.defaults import LANGUAGE_MODEL
from hf_selection.data.rows import Rows
from hf_selection.models import devices
from hf_selection.models.batching import chunks_by_length
from hf_selection.models.chat import prompts_of
from hf_selection.models.language import Exchange, LanguageModel
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.scores.base import TableScorer
from hf_selection.text.arrays import as_text, has_text

_OPENING = 64  # tokens of the target over which the gain is taken. Later ones follow from these.
_UNLIKELY_END = 5.0  # the `end_loss` from which a target stops short
_OUTPUTS = pa.schema(
    {"source_gain": pa.float64(), "target_loss": pa.float64(), "end_loss": pa.float64(), "stops_short": pa.bool_()}
)


class Likelihood(TableScorer):
    """Adds `source_gain`, `target_loss`, `end_loss` and `stops_short`, by a language model that is not trained.

    `target_loss` is the target's mean loss given the source, which is also high for a good answer to a hard question.
    `source_gain` is how much lower the loss of the target's first 64 tokens is with the source than without. Near or
    under 0, the target belongs to some other source. `end_loss` is the loss of ending the text or the line
    there, and `stops_short` says that it is high. A row without a source or a target gets a gain of 0, and nulls.

    Args:
        source: The column of prompts, as texts or lists of messages; or without `target`, of whole chats, whose last
            answer is then judged.
        target: The column of answers.
        model: A decoder-only or encoder-decoder model, as a Hub id or a folder. Its chat template is used.
        revision: A branch, tag or commit of the model.
        dtype: "auto" is bf16 where the hardware has it, else fp32.
        max_length: The most tokens in a row. A longer one loses the middle of its source, and then of its target.

    Raises:
        OSError: The model cannot be loaded.
        ValueError: It does not predict text.
    """

    is_costly = True
    has_no_usual_cut = True

    def __init__(
        self,
        source: str,
        target: str | None = None,
        model: str = LANGUAGE_MODEL,
        *,
        revision: str | None = None,
        dtype: str = "auto",
        max_length: int = 2048,
    ) -> None:
        self.source, self.target = (f"{source}.prompt", f"{source}.answer") if target is None else (source, target)
        self.model = LanguageModel(str(model), revision, dtype)
        self.max_length = min(max_length, self.model.longest)
        self.inputs = [self.source, self.target]
        self.outputs = _OUTPUTS
        self.version = 1

    def settings(self) -> dict[str, object]:
        precision = {"dtype": devices.dtype_name(self.model.dtype), "max_length": self.max_length}
        return {"source": self.source, "target": self.target, **self.model.settings(), **precision}

    def for_first_column(self) -> Self:
        scorer = copy.copy(self)
        scorer.outputs = pa.schema([_OUTPUTS.field(0)])
        return scorer

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        tokens = 4 * devices.chunk_tokens(devices.default_device())
        return run_chunks(self.compute_table, rows, chunks_by_length(rows, tokens, self.max_length), sharing=sharing)

    def compute_table(self, table: pa.Table) -> pa.Table:
        is_complete = has_text(table[self.source]) & has_text(table[self.target])
        values = np.full((len(table), 3), np.nan)
        values[:, 0] = 0
        if is_complete.any():
            values[is_complete] = self._measured(table.filter(is_complete))
        gain, loss, end_loss = (pa.array(column, from_pandas=True) for column in values.T)
        stops_short = pa.array(values[:, 2] >= _UNLIKELY_END, mask=~is_complete)
        return pa.table([gain, loss, end_loss, stops_short], schema=_OUTPUTS).select(self.outputs.names)

    def _measured(self, pairs: pa.Table) -> list[tuple[float, float, float]]:
        model = self.model
        *prompts, no_prompt = model.prompt_tokens([*prompts_of(pairs[self.source]), ""])
        answers = model.answer_tokens(as_text(pairs[self.target]).to_pylist())
        exchanges = [self._fitted(prompt, answer) for prompt, answer in zip(prompts, answers)]
        if len(self.outputs) == 1:
            exchanges = [Exchange(one.prompt, one.answer[:_OPENING]) for one in exchanges]
        openings = list(dict.fromkeys(tuple(one.answer[:_OPENING]) for one in exchanges))
        unprompted = dict(zip(openings, model.losses([self._fitted(no_prompt, list(one)) for one in openings])))
        measured = []
        for exchange, losses in zip(exchanges, model.losses(exchanges)):
            gain = unprompted[tuple(exchange.answer[:_OPENING])].tokens.mean() - losses.tokens[:_OPENING].mean()
            measured.append((gain, losses.tokens.mean(), losses.stopping))
        return measured

    def _fitted(self, prompt: list[int], answer: list[int]) -> Exchange:
        if self.model.config.is_encoder_decoder:
            return Exchange(_without_middle(prompt, self.max_length), _without_middle(answer, self.max_length))
        prompt = _without_middle(prompt, max(self.max_length // 2, self.max_length - len(answer)))
        return Exchange(prompt, _without_middle(answer, self.max_length - len(prompt)))


def _without_middle(tokens: list[int], most: int) -> list[int]:
    if len(tokens) <= most:
        return tokens
    return tokens[: most // 2] + tokens[len(tokens) - (most - most // 2) :]
