"""`TitleQuality`: ROUGE and the fraction of unsupported outputs, in any script, with nothing to download."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import evaluate
import numpy as np
import pyarrow as pa
from datasets import Dataset, Features
from rapidfuzz.distance import LCSseq

from hf_selection.data import defaults
from hf_selection.data.arguments import check_fraction
from hf_selection.data.extras import require_extra
from hf_selection.data.rows import Rows, read_column
from hf_selection.runtime.chunks import run_on_text
from hf_selection.scores.base import ratio
from hf_selection.scores.rouge import RougeRecall, f_measure
from hf_selection.text.arrays import as_text, has_words, list_offsets
from hf_selection.text.index import Ragged
from hf_selection.text.tokenizer import CustomTokenizer

if TYPE_CHECKING:
    from bert_score import BERTScorer
    from transformers import EvalPrediction, PreTrainedTokenizerBase

type Text = str | Sequence[str] | None
type Texts = str | Iterable[Text] | None
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class _Inputs:
    predictions: list[Text]
    references: list[Text]
    sources: list[Text] | None

    @classmethod
    def of(cls, predictions: Texts, references: Texts, sources: Texts) -> _Inputs:
        if predictions is None or references is None:
            raise ValueError("Pass both `predictions` and `references`.")
        inputs = cls(_listed(predictions), _listed(references), None if sources is None else _listed(sources))
        counts = {name: len(texts) for name, texts in vars(inputs).items() if texts is not None}
        if len(set(counts.values())) > 1:
            raise ValueError("Unequal counts: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
        return inputs

    def table(self, rows: slice = slice(None)) -> pa.Table:
        """Some rows, with a list of references in each."""
        columns = {"predictions": _sentences_joined(self.predictions[rows])}
        columns["references"] = _as_alternatives(self.references[rows])
        if self.sources is not None:
            columns["sources"] = _sentences_joined(self.sources[rows])
        return pa.table(columns)


class TitleQuality(evaluate.Metric):
    """Mean ROUGE-1, -2 and -L F-measures of `predictions` against `references`, from 0 to 1.

    A prediction with a list of references gets its best score among them. Given `sources`, there is also `unsupported`:
    the fraction of predictions whose ROUGE recall against their source is under the threshold.

    Args:
        threshold: The recall that a prediction needs to count as supported.
        bertscore: True, or the name of a model that bert-score knows, to add `bertscore` (the mean F1).
        bertscore_layer: The layer to compare, for a model that bert-score does not know.
        stem, language, tokenizer: As for `RougeRecall`.
        kwargs: For `evaluate.Metric`.

    Examples:
        >>> TitleQuality().compute(predictions=["Sparse models"], references=["Sparse model"], sources=["Dense nets."])
        {'rouge1': 1.0, 'rouge2': 1.0, 'rougeL': 1.0, 'unsupported': 1.0}
    """

    def __init__(
        self,
        *,
        threshold: float = defaults.THRESHOLD,
        bertscore: bool | str = False,
        bertscore_layer: int | None = None,
        stem: bool = True,
        language: str | None = None,
        tokenizer: CustomTokenizer | None = None,
        **kwargs: Any,
    ) -> None:
        # In memory, as the processes of one launch would otherwise contend for evaluate's one cache file.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(**kwargs)
        self.threshold = check_fraction(threshold, "threshold")
        self._recall = RougeRecall("source", "prediction", stem=stem, language=language, tokenizer=tokenizer)
        self._bertscore = _bert_scorer(bertscore, bertscore_layer) if bertscore else None

    def _info(self) -> evaluate.MetricInfo:
        # evaluate takes no optional input, so a stored reference is JSON that holds the row's source too, if any.
        features = Features.from_arrow_schema(pa.schema({"predictions": pa.string(), "references": pa.string()}))
        return evaluate.MetricInfo(description=TitleQuality.__doc__, citation="", features=features)

    def compute(
        self, *, predictions: Texts = None, references: Texts = None, sources: Texts = None
    ) -> dict[str, float] | None:
        """Score these texts together with any added before.

        Args:
            sources: Those of `predictions`; without `predictions`, those of all that were added.

        Returns:
            The means by name. With `num_process`, only the first process gets them, as is usual in evaluate.

        Raises:
            ValueError: The counts differ, or there is nothing to score.
        """
        if predictions is None and references is None:
            return super().compute(all_sources=sources)
        if self.writer is None and self.num_process == 1:  # nothing to gather
            return self._means(_Inputs.of(predictions, references, sources))
        self.add_batch(predictions=predictions, references=references, sources=sources)
        return super().compute(all_sources=None)

    def add_batch(self, *, predictions: Texts = None, references: Texts = None, sources: Texts = None) -> None:
        """Add texts for a later `compute`."""
        rows = _Inputs.of(predictions, references, sources).table().to_pylist()
        stored = [json.dumps([row["references"], row.get("sources")]) for row in rows]
        super().add_batch(predictions=[row["predictions"] for row in rows], references=stored)

    def add(self, *, prediction: Text = None, reference: Text = None, source: Text = None, **plurals: Text) -> None:
        """Add one text for a later `compute`. `evaluate.combine` names the arguments in the plural, which works too."""
        source = plurals.get("sources", source)
        self.add_batch(
            predictions=[plurals.get("predictions", prediction)],
            references=[plurals.get("references", reference)],
            sources=None if source is None else [source],
        )

    def for_trainer(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        dataset: Dataset | None = None,
        *,
        source: str = "abstract",
        target: str = "title",
    ) -> Callable[["EvalPrediction"], dict[str, float]]:
        """A `compute_metrics` function for a `Seq2SeqTrainer` with `predict_with_generate=True`.

        Args:
            tokenizer: The model's tokenizer.
            dataset: The evaluation rows with their `source` and `target` columns, for `unsupported`.
        """
        sources = None if dataset is None else as_text(read_column(dataset, source)).to_pylist()
        targets = None if dataset is None else as_text(read_column(dataset, target)).to_pylist()

        def compute_metrics(output: "EvalPrediction") -> dict[str, float]:
            references = _decoded(tokenizer, output.label_ids)
            if targets is not None and not self._are_labels_of(targets, references):
                raise ValueError(
                    "The Trainer evaluated other rows than the metric's, or in another order, as `group_by_length` "
                    "makes it do. Give both the same rows, or leave out `dataset`."
                )
            return self._means(_Inputs.of(_decoded(tokenizer, output.predictions), references, sources))

        return compute_metrics

    def _are_labels_of(self, targets: list[str], labels: list[str]) -> bool:
        """Labels were cut short and lost unknown characters, but most of what is left is in their own targets."""
        if len(targets) != len(labels):
            return False
        recall = self._recall({"source": targets, "prediction": labels})["rouge_recall"]
        recall = recall[has_words(pa.array(labels))]
        return not len(recall) or recall.mean() > 0.6

    def _compute(self, *, predictions: list[str], references: list[str], all_sources: Texts) -> dict[str, float]:
        stored = [json.loads(text) for text in references]
        sources = [source for _, source in stored if source is not None]
        if 0 < len(sources) < len(stored):
            raise ValueError("Only some predictions came with a source. Pass `sources` every time, or never.")
        return self._means(_Inputs.of(predictions, [texts for texts, _ in stored], sources or all_sources))

    def _means(self, inputs: _Inputs) -> dict[str, float]:
        count = len(inputs.predictions)
        if not count:
            raise ValueError("There are no predictions to score.")
        parts = (inputs.table(slice(start, start + _ROWS_AT_ONCE)) for start in range(0, count, _ROWS_AT_ONCE))
        scores = pa.concat_tables(run_on_text(self._scores, Rows(part)) for part in parts)
        means = {name: float(scores[name].to_numpy().mean()) for name in scores.column_names}
        if self._bertscore is not None:
            means["bertscore"] = _bertscore_sum(self._bertscore, inputs.table()) / count
        return means

    def _scores(self, texts: pa.Table) -> pa.Table:
        tokenize = self._recall.tokenizer
        predictions = tokenize(texts["predictions"])
        references = tokenize(pa.chunked_array([chunk.flatten() for chunk in texts["references"].chunks]))
        offsets = list_offsets(texts["references"])
        repeated = predictions  # once for each of its references
        if offsets[-1] > len(texts):
            repeated = predictions.take(np.repeat(np.arange(len(texts)), np.diff(offsets)))
        by_reference = {
            "rouge1": f_measure(repeated, references),
            "rouge2": f_measure(repeated.bigrams(), references.bigrams()),
            "rougeL": _rouge_l(repeated, references),
        }
        scores = {name: np.maximum.reduceat(values, offsets[:-1]) for name, values in by_reference.items()}
        if "sources" in texts.column_names:
            scores["unsupported"] = self._recall.recall(tokenize(texts["sources"]), predictions) < self.threshold
        return pa.table(scores)


def _listed(texts: str | Iterable[Text]) -> list[Text]:
    """A bare string is one text."""
    return [texts] if isinstance(texts, str) else list(texts)


def _has_lists(texts: list[Text]) -> bool:
    return not set(map(type, texts)) <= {str, type(None)}


def _as_lists(texts: list[Text]) -> pa.Array:
    lists = [[text] if isinstance(text, str | None) else list(text) for text in texts]
    return pa.array([[item or "" for item in items] or [""] for items in lists], pa.list_(pa.large_string()))


def _sentences_joined(texts: list[Text]) -> pa.Array:
    return as_text(_as_lists(texts) if _has_lists(texts) else pa.array(texts, pa.large_string()))


def _as_alternatives(texts: list[Text]) -> pa.Array:
    if _has_lists(texts):
        return _as_lists(texts)
    return pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), _sentences_joined(texts))


def _rouge_l(one: Ragged, other: Ragged) -> np.ndarray:
    common = np.fromiter(map(LCSseq.similarity, one.tolist(), other.tolist()), float, len(one.lengths))
    return ratio(2 * common, one.lengths + other.lengths)


def _decoded(tokenizer: "PreTrainedTokenizerBase", ids: np.ndarray | Sequence[np.ndarray]) -> list[str]:
    """Under `eval_do_concat_batches=False` the Trainer gives a list of batches, and else one array."""
    batches = ids if isinstance(ids, list) else [ids]
    texts = []
    for batch in batches:
        tokens = np.asarray(batch[0] if isinstance(batch, tuple) else batch)
        if tokens.ndim != 2:
            raise ValueError("The Trainer gave logits, not generated text. Set `predict_with_generate=True`.")
        texts += tokenizer.batch_decode([row[row >= 0].tolist() for row in tokens], skip_special_tokens=True)
    return texts


def _bertscore_sum(scorer: "BERTScorer", texts: pa.Table) -> float:
    """bert-score fails on an empty text, so such a pair counts as 0."""
    predictions = []
    references = []
    for row in texts.to_pylist():
        filled = [reference for reference in row["references"] if reference.strip()]
        if row["predictions"].strip() and filled:
            predictions.append(row["predictions"])
            references.append(filled)
    return float(scorer.score(predictions, references)[2].sum()) if predictions else 0.0


def _bert_scorer(model: bool | str, layer: int | None) -> "BERTScorer":
    require_extra("bert_score", "bertscore")
    from bert_score import BERTScorer

    try:
        return BERTScorer(model_type=None if model is True else model, num_layers=layer, lang="en")
    except KeyError:
        raise ValueError(f"bert-score does not know which layer of {model!r} to use. Pass `bertscore_layer`.") from None
