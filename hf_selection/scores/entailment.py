"""Whether a source entails its target, by a natural language inference model (Glazkova's baseline)."""

from itertools import chain, pairwise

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
from hf_selection.text.arrays import Column, as_text, has_words
from hf_selection.text.passages import Passages
from hf_selection.text.spans import sentences_of
from hf_selection.text.tokenizer import Tokenizer

_LONG_TARGET = 32  # tokens, from which it is judged sentence by sentence
_LONG_SOURCE = 10  # sentences, among which a model overlooks the one that matters
_PASSAGE_SIZES = (1, 3)  # in sentences


class Entailment(TableScorer):
    """Adds `entailment`, the probability that the source entails the target, and `entailed`, whether that is likeliest.

    A long source is read in overlapping windows, and also by the sentences closest to the target; the best counts.
    A long target is judged sentence by sentence, and the worst counts. A row without a source or a target gets 0 and
    False.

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
        self._classes: dict[int, str] = getattr(self.model.config, "id2label", {})
        self.label = _entailment_class(self._classes)
        self._words = Tokenizer()
        self.inputs = [source, target]
        self.outputs = pa.schema({"entailment": pa.float64(), "entailed": pa.bool_()})
        self.version = 3

    def settings(self) -> dict[str, object]:
        dtype = devices.dtype_name(self.model.dtype)
        return {"source": self.source, "target": self.target, **self.model.settings(), "dtype": dtype}

    def run(self, rows: Rows, sharing: Sharing | None) -> pa.Table:
        tokens = devices.chunk_tokens(devices.default_device())
        return run_chunks(self.compute_table, rows, chunks_by_length(rows, tokens, tokens), sharing=sharing)

    def compute_table(self, table: pa.Table) -> pa.Table:
        rows = self._probabilities(table[self.source], table[self.target])
        probability = [claims[:, self.label].min() if len(claims) else 0.0 for claims in rows]
        entailed = [bool(len(claims) and np.all(claims.argmax(1) == self.label)) for claims in rows]
        return pa.table([np.array(probability, float), entailed], schema=self.outputs)

    def contradicts(self, sources: Column, targets: Column) -> np.ndarray:
        """Whether, for some sentence of each target, that is the likeliest class."""
        classes = [int(number) for number, name in self._classes.items() if name.lower().startswith("contradict")]
        return np.array([np.isin(claims.argmax(1), classes).any() for claims in self._probabilities(sources, targets)])

    def _probabilities(self, sources: Column, targets: Column) -> list[np.ndarray]:
        """For each row, by claim of its target and by class, in the window that supports that claim best."""
        usable = has_words(sources) & has_words(targets)
        claims = [
            self._claims(text) if is_usable else [] for text, is_usable in zip(as_text(targets).to_pylist(), usable)
        ]
        counts = list(map(len, claims))
        if not any(counts):
            return [np.zeros((0, len(self._classes)))] * len(claims)
        premises = list(chain.from_iterable(map(self._premises, as_text(sources).to_pylist(), claims)))
        claim_numbers = np.repeat(np.arange(len(premises)), list(map(len, premises)))
        all_claims = list(chain.from_iterable(claims))
        windows = self.model.tokenizer(
            list(chain.from_iterable(premises)),
            [all_claims[number] for number in claim_numbers],
            truncation="only_first",
            max_length=self.model.longest,
            stride=self.model.longest // 8,
            return_overflowing_tokens=True,
            return_attention_mask=True,
        )
        owners = claim_numbers[windows.pop("overflow_to_sample_mapping")]
        classes = self.model.run(windows, lambda outputs, _: outputs["logits"].float().softmax(-1))
        starts = np.searchsorted(owners, np.arange(sum(counts) + 1))
        best = [start + classes[start:end, self.label].argmax() for start, end in pairwise(starts)]
        return np.split(classes[best], np.cumsum(counts)[:-1])

    def _premises(self, source: str, claims: list[str]) -> list[list[str]]:
        """For each claim, the texts that it is tried against."""
        sentences = sentences_of(source) if claims else []
        if len(sentences) < _LONG_SOURCE:
            return [[source] for _ in claims]
        passages = Passages(sentences, self._words)
        return [[source, *passages.closest(claim, _PASSAGE_SIZES)] for claim in claims]

    def _claims(self, target: str) -> list[str]:
        """The target, or its sentences. One that would take over half of the model's input is cut into parts."""
        tokenizer = self.model.tokenizer
        if len(tokenizer.tokenize(target, verbose=False)) < min(_LONG_TARGET, self.model.longest // 2):
            return [target]
        claims = []
        for sentence in sentences_of(target):
            offsets = tokenizer(sentence, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            starts = [start for start, _ in offsets["offset_mapping"][:: self.model.longest // 2]]
            claims += [sentence[start:end] for start, end in pairwise([0, *starts[1:], len(sentence)])]
        return claims


def _entailment_class(names: dict[int, str]) -> int:
    found = [number for number, name in names.items() if name.lower().startswith("entail")]
    if len(found) != 1:
        raise ValueError(
            f"The model's classes are {quoted(names.values())}, and none is 'entailment'. "
            "Use a natural language inference model, or set `id2label` in its config."
        )
    return int(found[0])
