"""Generating candidates for the weak rows, and taking the best of each row's."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.defaults import OnUnsupported
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.steps import GenerateSettings, GenerateStep
from hf_selection.repair.consensus import choose, copies_a_sentence
from hf_selection.repair.targets import GENERATED, original_column, replaced_columns
from hf_selection.repair.writers import Writer
from hf_selection.scores.entailment import Entailment
from hf_selection.scores.pairs import scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.support import Support, rows_where
from hf_selection.text.arrays import Column, has_words
from hf_selection.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)
_JUDGED_AT_ONCE = 1 << 26  # bytes of sources, each counted once for each of its candidates


@dataclass(frozen=True)
class Regeneration:
    """What became of a dataset's rows. None is removed yet.

    Attributes:
        columns: Those that are new or changed, for all rows.
        has_source: Which rows could be tried.
        tried: Which rows got candidates.
        failed: Which of those got none that passes.
    """

    columns: dict[str, Column]
    step: GenerateStep
    has_source: np.ndarray
    tried: np.ndarray
    failed: np.ndarray


def regenerate(
    scored: Dataset, writer: Writer, support: Support, on_unsupported: OnUnsupported, seed: int
) -> Regeneration:
    judge = support.judge
    has_source = rows_where(has_words, scored, judge.source)
    has_target = rows_where(has_words, scored, judge.target)
    tried = has_source & ~(has_target & support.rows_passing(scored))
    weak = np.flatnonzero(tried)

    sources = Rows.of(scored, [judge.source]).subset(weak)
    best = best_candidates(writer, sources, support, _entailment_in_use(scored, support))
    written_by = writer.settings()
    # The paper takes whatever its model writes. From a chat model or a server, nothing means that it failed.
    is_written = has_words(best.targets[judge.target]) | bool(written_by.weights and not written_by.chat)
    taken = best.passed | (is_written & (on_unsupported == "replace"))
    columns = replaced_columns(scored, weak[taken], best.targets.filter(taken), judge)
    failed = np.zeros(len(scored), bool)
    failed[weak[~best.passed]] = True
    step = _step(writer, support, on_unsupported, seed, best.cut)
    return Regeneration(columns, step, has_source, tried, failed)


@dataclass(frozen=True)
class Best:
    """Each source's new target with its scores, whether that passes, and how many sources were cut to fit."""

    targets: pa.Table
    passed: np.ndarray
    cut: int


def best_candidates(writer: Writer, sources: Rows, support: Support, entailment: Entailment | None = None) -> Best:
    """A candidate passes if it reaches the threshold, is no sentence of its source, and is not contradicted."""
    judge = support.judge
    if not len(sources):
        return Best(pa.table({judge.target: pa.array([], pa.large_string())}), np.zeros(0, bool), 0)
    written = writer(sources)
    candidates = written["candidates"].to_pylist()
    each = writer.candidates
    tokenizer = judge.scorer.tokenizer if isinstance(judge.scorer, RougeRecall) else Tokenizer()
    chosen = []
    passed = []
    for chunk in sources.chunks(_JUDGED_AT_ONCE // each, any_order=False):
        texts = pa.array([text for row in chunk for text in candidates[row]], pa.large_string())
        repeated = sources.take(np.repeat(chunk, each)).column(0)
        scores = judge.score(repeated, texts)
        supported = support.passes(scores) & has_words(texts)
        supported &= ~copies_a_sentence(sources.take(chunk).column(0), texts, tokenizer)
        if entailment is not None and supported.any():
            supported[supported] = ~entailment.contradicts(repeated.filter(supported), texts.filter(supported))
        best = choose(texts, as_numbers(scores[support.column], support.column), supported, each, tokenizer)
        chosen.append(scores.append_column(judge.target, texts).take(best))
        passed.append(supported[best])
    cut = int(written["was_cut"].to_numpy().sum())
    return Best(pa.concat_tables(chosen, promote_options="permissive"), np.concatenate(passed), cut)


def cut_notice(step: GenerateStep) -> str:
    return f"{step.cut:,} sources were cut to fit {step.settings.max_length:,} tokens."


def _entailment_in_use(scored: Dataset, support: Support) -> Entailment | None:
    """The model that judges or has scored these pairs, unless what passes is entailed anyway."""
    judge = support.judge
    if isinstance(judge.scorer, Entailment):
        return None if support.threshold is None or support.threshold > 0.5 else judge.scorer
    made = recipe.maker_of(scored, "entailment")
    if "entailment" not in scored.column_names or made is None or made.call != "Entailment":
        return None
    try:
        scorer = scorer_behind(scored, "entailment", (judge.source, judge.target))
    except ValueError as error:  # it scored other columns, or came from a local folder
        logger.warning("The new targets are not checked for contradictions. %s", error)
        return None
    return scorer if isinstance(scorer, Entailment) else None


def _step(writer: Writer, support: Support, on_unsupported: OnUnsupported, seed: int, cut: int) -> GenerateStep:
    written_by = writer.settings()
    settings = GenerateSettings(
        source=support.judge.source,
        target=support.judge.target,
        threshold=support.threshold,
        by=support.column,
        on_unsupported=on_unsupported,
        candidates=writer.candidates,
        prompt=written_by.prompt,
        max_length=written_by.max_length,
        dtype=written_by.dtype,
        chat=written_by.chat,
        seed=seed,
    )
    return GenerateStep(
        settings=settings,
        options=written_by.options,
        columns=[GENERATED, original_column(settings.target)],
        model=written_by.model,
        weights=written_by.weights,
        mismatched=support.mismatched,
        cut=cut,
    )
