"""Whether a source entails its target, by a natural language inference model (Glazkova's baseline)."""

import numpy as np
import pyarrow as pa
from transformers import AutoModelForSequenceClassification

from hf_selection.data.arguments import quoted
from hf_selection.data.defaults import ENTAILMENT_MODEL
from hf_selection.data.rows import Rows
from hf_selection.models import devices
from hf_selection.models.batching import chunks_by_length
from hf_selection.models.pretrained import Pretrained
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.scores.base import TableScorer
from hf_selection.text.arrays import as_text, has_words


class Entailment(TableScorer):
    """Adds `entailment`, the probability that the source entails the target, and `entailed`, whether that is likeliest.

    A long source is cut to fit the model; the target never is. A row without a source or a target gets 0 and False,
    and so does one whose target alone fills the model's input.

    Args:
        source: The column with the premise, such as an abstract.
        target: The column with the hypothesis, such as a title.
        model: A Hub id or a folder. Its config must name one class "entailment".
        revision: A branch, tag or commit of the model.
        dtype: "auto" is bf16 where the hardware has it, else fp32.

    Raises:
        OSError: The model cannot be loaded.
        ValueError: It has no class "entailment".
    """

    is_costly = True

    def __init__(
        self,
        source: str = "abstract",
        target: str = "title",
        model: str = ENTAILMENT_MODEL,
        *,
        revision: str | None = None,
        dtype: str = "auto",
    ) -> None:
        self.source = source
        self.target = target
        self.model = Pretrained(model, revision, AutoModelForSequenceClassification, dtype)
        self.label = _entailment_class(getattr(self.model.config, "id2label", {}))
        self.inputs = [source, target]
        self.outputs = pa.schema({"entailment": pa.float64(), "entailed": pa.bool_()})
        self.version = 1

    def settings(self) -> dict[str, object]:
        dtype = devices.dtype_name(self.model.dtype)
        return {"source": self.source, "target": self.target, **self.model.settings(), "dtype": dtype}

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        chunks = chunks_by_length(rows, devices.chunk_tokens(devices.default_device()), self.model.longest)
        return run_chunks(self.compute_table, rows, chunks, sharing=sharing)

    def compute_table(self, table: pa.Table) -> pa.Table:
        sources = as_text(table[self.source])
        targets = as_text(table[self.target])
        usable = has_words(sources) & has_words(targets) & self._leaves_room(targets.to_pylist())
        probability = np.zeros(len(table))
        entailed = np.zeros(len(table), bool)
        if usable.any():
            classes = self._probabilities(sources.filter(usable).to_pylist(), targets.filter(usable).to_pylist())
            probability[usable] = classes[:, self.label]
            entailed[usable] = classes.argmax(1) == self.label
        return pa.table([probability, entailed], schema=self.outputs)

    def _leaves_room(self, targets: list[str]) -> np.ndarray:
        """Whether some of the source fits beside each target."""
        tokenizer = self.model.tokenizer
        room = self.model.longest - tokenizer.num_special_tokens_to_add(pair=True)
        hypotheses = tokenizer(targets, add_special_tokens=False, verbose=False).input_ids
        return np.array([len(ids) < room for ids in hypotheses])

    def _probabilities(self, sources: list[str], targets: list[str]) -> np.ndarray:
        encoded = self.model.tokenizer(
            sources, targets, truncation="only_first", max_length=self.model.longest, return_attention_mask=True
        )
        return self.model.run(encoded, lambda outputs, _: outputs["logits"].float().softmax(-1))


def _entailment_class(names: dict[int, str]) -> int:
    found = [number for number, name in names.items() if name.lower().startswith("entail")]
    if len(found) != 1:
        raise ValueError(
            f"The model's classes are {quoted(names.values())}, and none is 'entailment'. "
            "Use a natural language inference model, or set `id2label` in its config."
        )
    return int(found[0])
