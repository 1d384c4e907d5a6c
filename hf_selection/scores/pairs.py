"""Scorers of (source, target) pairs: the protocol, and finding the one behind a column."""

from dataclasses import dataclass
from itertools import product
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.batches import Batch
from hf_selection.data.columns import with_columns
from hf_selection.data.defaults import ENTAILMENT_MODEL
from hf_selection.data.rows import Rows, as_numbers, read_column, read_numbers
from hf_selection.data.steps import ScoreStep
from hf_selection.data.stored import from_json
from hf_selection.scores.base import Columns, Scorer, TableScorer, as_scorer
from hf_selection.scores.rouge import RougeRecall
from hf_selection.scores.score import checksum, score
from hf_selection.text.arrays import Column

PAIR_SCORERS = ("RougeRecall", "Entailment", "Similarity", "Likelihood")
_PASS_IT = "Pass the scorer itself as `by`."


@runtime_checkable
class PairScorer(Protocol):
    """Anything that scores how well each source supports its target, such as `RougeRecall` and `Entailment`.

    It is called with a batch that holds the two columns, and returns columns. The first of them is the score, and
    higher is better.
    """

    @property
    def source(self) -> str: ...

    @property
    def target(self) -> str: ...

    def __call__(self, batch: Batch, /) -> Columns: ...


@dataclass(frozen=True)
class Judge:
    """A scorer of pairs, ready to score pairs that are not rows of the dataset."""

    scorer: Scorer
    source: str
    target: str

    @classmethod
    def of(cls, scorer: PairScorer, dataset: Dataset) -> Judge:
        """The scorer, fitted to a split.

        Raises:
            TypeError: It is no `PairScorer`.
        """
        check_pair_scorer(scorer)
        fitted = as_scorer(scorer, [scorer.source, scorer.target]).fitted(dataset)
        return cls(fitted, scorer.source, scorer.target)

    def score(self, sources: Column, targets: Column) -> pa.Table:
        pairs = pa.table({self.source: sources, self.target: targets})
        return self.scorer.score_rows(Rows(pairs), share=True)[0]


def check_pair_scorer(scorer: object) -> None:
    if not isinstance(scorer, PairScorer):
        raise TypeError(
            "A scorer of pairs is callable, and has the attributes `source` and `target`, which name its two columns. "
            f"{scorer!r} does not."
        )


def with_current_scores(dataset: Dataset, scorer: PairScorer) -> tuple[Dataset, str]:
    """The dataset with scores of its pairs as they now stand, and the name of the score column.

    A column that is there already may be of texts that were edited since. It is trusted only where its checksum holds.
    """
    runner = as_scorer(scorer, [scorer.source, scorer.target])
    if _scores_are_proven(dataset, runner):
        return dataset, runner.output_names[0]
    present = [name for name in runner.output_names if name in dataset.column_names]
    rescored = score(dataset.remove_columns(present) if present else dataset, runner)
    step = recipe.steps_since(dataset, rescored)[-1]
    if not present:
        return rescored, step.columns[0]
    new = {name: read_column(rescored, name) for name in step.columns}
    made = recipe.maker_of(dataset, step.columns[0])
    is_unchanged = all(name in present and values.equals(read_column(dataset, name)) for name, values in new.items())
    if is_unchanged and (made is None or _has_settings_of(made, runner)):
        return dataset, step.columns[0]
    return with_columns(dataset, new, step), step.columns[0]


def _scores_are_proven(dataset: Dataset, scorer: Scorer) -> bool:
    if not isinstance(scorer, TableScorer) or not set(scorer.output_names) <= set(dataset.column_names):
        return False
    column = scorer.output_names[0]
    made = recipe.maker_of(dataset, column)
    if not isinstance(made, ScoreStep) or made.checksum is None or not _has_settings_of(made, scorer):
        return False
    return made.checksum == checksum(dataset, made.inputs, read_column(dataset, column))


def _has_settings_of(step: object, scorer: Scorer) -> bool:
    return isinstance(step, ScoreStep) and (step.call, step.settings) == (scorer.name, scorer.settings())


@dataclass(frozen=True)
class _RecordedRecall:
    stem: bool = True
    language: str | None = None
    idf: bool = False
    ngram: int = 1


@dataclass(frozen=True)
class _RecordedModel:
    model: str = ENTAILMENT_MODEL
    revision: str | None = None
    dtype: str = "auto"
    max_length: int = 2048


def scorer_behind(dataset: Dataset, column: str, pair: tuple[str, str] | None = None) -> PairScorer:
    """The scorer that made a column, to score other pairs the same way.

    Args:
        pair: The source and the target, for a column that the recipe does not know or that is not there yet.

    Raises:
        ValueError: The column is no score of these pairs, or its scorer cannot be made again.
    """
    made = recipe.maker_of(dataset, column)
    if made is None and pair is not None and column == "rouge_recall":
        return _recall_that_fits(dataset, *pair)
    if made is None and pair is not None and column == "entailment":
        return _with_model("Entailment", pair, _RecordedModel(), column)
    if not isinstance(made, ScoreStep) or made.algorithm is None or made.call not in PAIR_SCORERS:
        raise ValueError(
            f"No record says that one of our scorers of pairs made {column!r}. Add it with `hfs.score` and "
            "`RougeRecall`, or pass your own scorer itself."
        )
    source, target = made.inputs
    if pair is not None and (source, target) != pair:
        raise ValueError(f"Column {column!r} scores {made.inputs}, not {list(pair)}. Score that pair first.")
    if made.call != "RougeRecall":
        return _with_model(made.call, (source, target), from_json(made.settings, _RecordedModel), column)
    if made.has_custom_tokenizer:
        raise ValueError(f"Column {column!r} was made with your own tokenizer. {_PASS_IT}")
    recorded = from_json(made.settings, _RecordedRecall)
    return RougeRecall(source, target, **vars(recorded), column=column)


def _with_model(call: str, pair: tuple[str, str], recorded: _RecordedModel, column: str) -> PairScorer:
    from hf_selection.scores.entailment import Entailment
    from hf_selection.scores.likelihood import Likelihood
    from hf_selection.scores.similarity import Similarity

    try:
        if call == "Likelihood":
            return Likelihood(
                *pair, recorded.model, revision=recorded.revision, dtype=recorded.dtype, max_length=recorded.max_length
            )
        if call == "Similarity":
            return Similarity(*pair, recorded.model, revision=recorded.revision)
        return Entailment(*pair, recorded.model, revision=recorded.revision, dtype=recorded.dtype)
    except OSError as error:  # the recipe holds no local paths
        raise ValueError(f"Could not load the model behind {column!r}. {_PASS_IT}") from error


def _recall_that_fits(dataset: Dataset, source: str, target: str) -> RougeRecall:
    """Plain `map` records nothing, so its settings are those that give most of its values."""
    if "rouge_recall" not in dataset.column_names or not len(dataset):
        return RougeRecall(source, target)
    given = read_numbers(dataset, "rouge_recall")
    best = RougeRecall(source, target)
    best_agreement = 0.0
    for idf, stem in product([False, True], [True, False]):
        scorer = RougeRecall(source, target, stem=stem, idf=idf)
        scores, _ = scorer.fitted(dataset).score_rows(scorer.rows_of(dataset))
        agreement = float(np.isclose(as_numbers(scores.column(0), "rouge_recall"), given).mean())
        if agreement > best_agreement:
            best = scorer
            best_agreement = agreement
        if agreement == 1:
            break
    if best_agreement < 0.5:
        raise ValueError(
            "Most values of 'rouge_recall' are not those of the rows as they stand, and no record says how they were "
            f"made. Remove the column. Or: {_PASS_IT}"
        )
    return best
