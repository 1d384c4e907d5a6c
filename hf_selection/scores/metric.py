"""`TitleQuality`: ROUGE and the share of unsupported outputs, in any script, with nothing to download."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import evaluate
import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, Value
from rouge_score.rouge_scorer import RougeScorer

from hf_selection.core import defaults
from hf_selection.core.arguments import check_share
from hf_selection.core.rows import Rows, read_column
from hf_selection.scores.base import run_on_text, share
from hf_selection.scores.rouge import RougeRecall, f_measure
from hf_selection.text.arrays import as_text, has_text

_ROUGE_L = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=lambda tokens: tokens))
_ROWS_AT_ONCE = 20_000

Texts = dict[str, list[Any]]


class TitleQuality(evaluate.Metric):
    """Mean ROUGE-1, -2 and -L F-measures of `predictions` against `references`, from 0 to 1.

    Given `sources`, also `unsupported`: the share of predictions whose ROUGE recall against their source is under the
    threshold.

    Args:
        threshold: The recall that a prediction needs to count as supported.
        bertscore: True, or the name of a model that bert-score knows, to add `bertscore` (the mean F1).
        bertscore_layer: The layer to compare, for a model that bert-score does not know.
        stem, language, tokenizer: As for `RougeRecall`.
        kwargs: For `evaluate.Metric`.

    Example:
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
        tokenizer: Any = None,
        **kwargs: Any,
    ) -> None:
        # In memory, as the processes of one launch would otherwise contend for evaluate's one cache file.
        super().__init__(**{"keep_in_memory": kwargs.get("num_process", 1) == 1, **kwargs})
        self.threshold = check_share(threshold, "threshold")
        self._recall = RougeRecall("source", "prediction", stem=stem, language=language, tokenizer=tokenizer)
        self._bertscore = _bert_scorer(bertscore, bertscore_layer) if bertscore else None

    def _info(self) -> evaluate.MetricInfo:
        features = Features(dict.fromkeys(["predictions", "references", "sources"], Value("string")))
        return evaluate.MetricInfo(description=TitleQuality.__doc__, citation="", features=features)

    def compute(self, *, predictions: Any = None, references: Any = None, sources: Any = None) -> Any:
        """Score these texts together with any added before."""
        if predictions is not None and self.writer is None and self.num_process == 1:  # nothing to gather
            return self._means(_texts(predictions, references, sources))
        return super().compute(predictions=predictions, references=references, sources=sources)

    def add_batch(self, *, predictions: Any = None, references: Any = None, sources: Any = None) -> None:
        """Add texts for a later `compute`."""
        texts = _table(_texts(predictions, references, sources)).to_pydict()
        # evaluate takes no missing input, so a mark in front tells an empty source from none.
        marked = ["+" + text for text in texts["sources"]] if "sources" in texts else [""] * len(texts["predictions"])
        super().add_batch(**texts | {"sources": marked})

    def add(self, *, prediction: Any = None, reference: Any = None, source: Any = None) -> None:
        """Add one text for a later `compute`."""
        self.add_batch(predictions=[prediction], references=[reference], sources=None if source is None else [source])

    def for_trainer(
        self, tokenizer: Any, dataset: Dataset | None = None, *, source: str = "abstract", target: str = "title"
    ) -> Callable[[Any], dict[str, float]]:
        """A `compute_metrics` function for a `Seq2SeqTrainer` with `predict_with_generate=True`.

        Args:
            tokenizer: The model's tokenizer.
            dataset: The evaluation rows with their `source` and `target` columns, for the share of unsupported outputs.
        """
        sources, targets = (
            None if dataset is None else as_text(read_column(dataset, name)).to_pylist() for name in (source, target)
        )

        def decode(ids: Any) -> list[str]:
            ids = ids[0] if isinstance(ids, tuple) else ids
            if ids.ndim != 2:
                raise ValueError("The Trainer gave logits, not generated text. Set `predict_with_generate=True`.")
            return tokenizer.batch_decode([row[row >= 0] for row in ids], skip_special_tokens=True)

        def compute_metrics(output: Any) -> dict[str, float]:
            references = decode(output.label_ids)
            if targets is not None and not self._are_labels_of(targets, references):
                raise ValueError(
                    "The Trainer evaluated other rows than the metric's, or in another order, as `group_by_length` "
                    "makes it do. "
                    "Give both the same rows, or leave out `dataset`."
                )
            return self.compute(predictions=decode(output.predictions), references=references, sources=sources)

        return compute_metrics

    def _are_labels_of(self, targets: list[str], labels: list[str]) -> bool:
        """Labels were cut short and lost unknown characters, but most of what is left is in their own targets."""
        if len(targets) != len(labels):
            return False
        recall = self._recall({"source": targets, "prediction": labels})["rouge_recall"][has_text(pa.array(labels))]
        return not len(recall) or recall.mean() > 0.6

    def _compute(self, predictions: list[str], references: list[str], sources: list[str]) -> dict[str, float]:
        if any(sources) and not all(sources):
            raise ValueError("Only some predictions came with a source. Pass `sources` every time, or never.")
        return self._means(_texts(predictions, references, [text[1:] for text in sources] if any(sources) else None))

    def _means(self, texts: Texts) -> dict[str, float]:
        count = len(texts["predictions"])
        if not count:
            raise ValueError("There are no predictions to score.")
        parts = (_table(texts, slice(start, start + _ROWS_AT_ONCE)) for start in range(0, count, _ROWS_AT_ONCE))
        scores = pa.concat_tables(run_on_text(self._scores, Rows(part)) for part in parts)
        result = {name: float(scores[name].to_numpy().mean()) for name in scores.column_names}
        if self._bertscore:
            # bert-score fails on an empty text; such a pair counts as 0.
            pairs = zip(*_table(texts).select(["predictions", "references"]).to_pydict().values())
            filled = [pair for pair in pairs if all(map(str.strip, pair))]
            total = float(self._bertscore.score(*map(list, zip(*filled)))[2].sum()) if filled else 0.0
            result["bertscore"] = total / count
        return result

    def _scores(self, texts: pa.Table) -> pa.Table:
        split = self._recall.tokenizer
        written, wanted = split(texts["predictions"]), split(texts["references"])
        in_order = np.fromiter(map(_longest_common, written.tolist(), wanted.tolist()), float, len(texts))
        scores = {
            "rouge1": f_measure(written, wanted),
            "rouge2": f_measure(written.bigrams(), wanted.bigrams()),
            "rougeL": share(2 * in_order, written.lengths + wanted.lengths),
        }
        if "sources" in texts.column_names:
            scores["unsupported"] = self._recall.recall(split(texts["sources"]), written) < self.threshold
        return pa.table(scores)


def _texts(predictions: Any, references: Any, sources: Any) -> Texts:
    if predictions is None or references is None:
        raise ValueError("Pass both `predictions` and `references`.")
    given = {"predictions": predictions, "references": references, "sources": sources}
    texts = {name: list(values) for name, values in given.items() if values is not None}
    if len({len(values) for values in texts.values()}) > 1:
        raise ValueError("Unequal counts: " + ", ".join(f"{len(values)} {name}" for name, values in texts.items()))
    return texts


def _table(texts: Texts, rows: slice = slice(None)) -> pa.Table:
    return pa.table({name: as_text(pa.array(values[rows])) for name, values in texts.items()})


def _longest_common(one: list[int], other: list[int]) -> int:
    """The length of the longest common subsequence. rouge-score fills its table in Python, so it gets few tokens."""
    shared = set(one).intersection(other)
    one, other = [token for token in one if token in shared], [token for token in other if token in shared]
    return len(one) if one == other else round(_ROUGE_L.score(one, other)["rougeL"].recall * len(one))


def _bert_scorer(model: bool | str, layer: int | None) -> Any:
    try:
        from bert_score import BERTScorer
    except ImportError:
        raise ImportError("BERTScore needs an extra package: pip install bert-score") from None
    try:
        return BERTScorer(model_type=None if model is True else model, num_layers=layer, lang="en")
    except KeyError:
        raise ValueError(f"bert-score does not know which layer of {model!r} to use. Pass `bertscore_layer`.") from None
