"""Generating candidates for the weak rows, and taking the best of each row's."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data.defaults import OnUnsupported
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.steps import GenerateSettings, GenerateStep
from hf_selection.models.devices import dtype_name
from hf_selection.models.generation import Generator
from hf_selection.repair.consensus import choose
from hf_selection.repair.targets import GENERATED, original_column, replaced_columns
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.support import Support, rows_where
from hf_selection.text.arrays import Column, has_words
from hf_selection.text.tokenizer import Tokenizer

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


def regenerate(scored: Dataset, generator: Generator, support: Support, on_unsupported: OnUnsupported) -> Regeneration:
    judge = support.judge
    has_source = rows_where(has_words, scored, judge.source)
    has_target = rows_where(has_words, scored, judge.target)
    tried = has_source & ~(has_target & support.rows_passing(scored))
    weak = np.flatnonzero(tried)

    new, passed = _best_candidates(generator, Rows.of(scored, [judge.source]).subset(weak), support)
    taken = passed | (on_unsupported == "replace")
    columns = replaced_columns(scored, weak[taken], new.filter(taken), judge)
    failed = np.zeros(len(scored), bool)
    failed[weak[~passed]] = True
    return Regeneration(columns, _step(generator, support, on_unsupported), has_source, tried, failed)


def _best_candidates(generator: Generator, sources: Rows, support: Support) -> tuple[pa.Table, np.ndarray]:
    """Each row's new target with its scores, and whether it passes."""
    judge = support.judge
    if not len(sources):
        return pa.table({judge.target: pa.array([], pa.large_string())}), np.zeros(0, bool)
    candidates = generator(sources)
    each = generator.candidates
    tokenizer = judge.scorer.tokenizer if isinstance(judge.scorer, RougeRecall) else Tokenizer()
    chosen = []
    passed = []
    for chunk in sources.chunks(_JUDGED_AT_ONCE // each, any_order=False):
        texts = pa.array([text for row in chunk for text in candidates[row]], pa.large_string())
        scores = judge.score(sources.take(np.repeat(chunk, each)).column(0), texts)
        supported = support.passes(scores) & has_words(texts)
        best = choose(texts, as_numbers(scores[support.column], support.column), supported, each, tokenizer)
        chosen.append(scores.append_column(judge.target, texts).take(best))
        passed.append(supported[best])
    return pa.concat_tables(chosen, promote_options="permissive"), np.concatenate(passed)


def _step(generator: Generator, support: Support, on_unsupported: OnUnsupported) -> GenerateStep:
    settings = GenerateSettings(
        source=support.judge.source,
        target=support.judge.target,
        threshold=support.threshold,
        by=support.column,
        on_unsupported=on_unsupported,
        candidates=generator.candidates,
        prompt=generator.prompter.prompt,
        max_length=generator.prompter.max_length,
        dtype=dtype_name(generator.model.dtype),
        seed=generator.seed,
    )
    return GenerateStep(
        settings=settings,
        options=generator.options,
        columns=[GENERATED, original_column(settings.target)],
        model=generator.name,
        weights=generator.weights,
        mismatched=support.mismatched,
    )
