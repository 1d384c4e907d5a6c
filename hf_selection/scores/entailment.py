"""Whether a source entails its target, by a natural language inference model (Glazkova's baseline)."""

from typing import Any

import numpy as np
import pyarrow as pa
from transformers import AutoModelForSequenceClassification

from hf_selection.core import models
from hf_selection.core.defaults import ENTAILMENT_MODEL
from hf_selection.core.pieces import run_pieces
from hf_selection.core.rows import Rows
from hf_selection.scores.base import Scorer
from hf_selection.scores.pretrained import Pretrained
from hf_selection.text.arrays import as_text, has_text


class Entailment(Scorer):
    """Adds `entailment`, the probability that the source entails the target, and `entailed`, whether that is likeliest.

    A long source is cut to fit the model; the target never is. A row without a source or a target gets 0 and False,
    and so does one whose target alone fills the model's input.

    Args:
        source: The column with the premise, such as an abstract.
        target: The column with the hypothesis, such as a title.
        model: A Hub id or a folder. Its config must name one class "entailment".
        revision: A branch, tag or commit of the model.
        dtype: "auto" is bf16 where the hardware has it, else fp32.
    """

    def __init__(
        self,
        source: str = "abstract",
        target: str = "title",
        model: str = ENTAILMENT_MODEL,
        *,
        revision: str | None = None,
        dtype: str = "auto",
    ) -> None:
        self.source, self.target = source, target
        self.model = Pretrained(model, revision, AutoModelForSequenceClassification, dtype)
        self.label = _entailment_class(self.model.config.id2label)
        self.inputs = [source, target]
        self.outputs = pa.schema({"entailment": pa.float64(), "entailed": pa.bool_()})
        self.version = 1

    def settings(self) -> dict[str, Any]:
        model = self.model.settings() | {"dtype": models.dtype_name(self.model.dtype)}
        return {"source": self.source, "target": self.target, **model}

    def run(self, rows: Rows, *, shared: bool) -> pa.Table:
        device = models.default_device()
        tokens = models.token_budget(device) * (1 if device.type == "cpu" else 4)
        pieces = models.pieces_by_length(rows, tokens, self.model.longest)
        save_as, label = (self.step(), "Entailment") if shared else (None, None)
        return run_pieces(self.compute, rows, pieces, shared=shared, save_as=save_as, label=label)

    def compute(self, table: pa.Table) -> pa.Table:
        tokenizer, longest = self.model.tokenizer, self.model.longest
        sources, targets = as_text(table[self.source]), as_text(table[self.target])
        room = longest - tokenizer.num_special_tokens_to_add(pair=True)
        hypotheses = tokenizer(targets.to_pylist(), add_special_tokens=False, verbose=False).input_ids
        usable = has_text(sources) & has_text(targets) & [len(ids) < room for ids in hypotheses]
        probability, entailed = np.zeros(len(table)), np.zeros(len(table), bool)
        if usable.any():
            pairs = sources.filter(usable).to_pylist(), targets.filter(usable).to_pylist()
            encoded = tokenizer(*pairs, truncation="only_first", max_length=longest, return_attention_mask=True)
            classes = self.model.run(encoded, lambda outputs, _: outputs.logits.float().softmax(-1))
            probability[usable], entailed[usable] = classes[:, self.label], classes.argmax(1) == self.label
        return pa.table([probability, entailed], schema=self.outputs)


def _entailment_class(names: dict[int, str]) -> int:
    found = [number for number, name in names.items() if name.lower().startswith("entail")]
    if len(found) != 1:
        raise ValueError(
            f"The model's classes are {', '.join(map(repr, names.values()))}, and none is 'entailment'. "
            "Use a natural language inference model, or set `id2label` in its config."
        )
    return int(found[0])
