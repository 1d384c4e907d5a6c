"""`augment_with_generated`: replace the targets that their sources do not support (Glazkova's step 4)."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.core import defaults, recipe
from hf_selection.core.columns import Data, keep_rows, on_train, refuse_overwrite, row_ids, with_columns
from hf_selection.core.rows import Rows, read_column, require_text
from hf_selection.generation.consensus import choose
from hf_selection.generation.generator import Generator
from hf_selection.scores.recorded import PairScorer, scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.scores.score import score
from hf_selection.selection.support import STILL_UNSUPPORTED, Support, ThresholdOption, check_threshold
from hf_selection.text.arrays import has_text, is_list
from hf_selection.text.tokenizer import Tokenizer

_JUDGED_AT_ONCE = 1 << 26  # bytes of sources, each counted once for each of its candidates


def augment_with_generated(
    dataset: Data,
    model: Any,
    tokenizer: Any,
    *,
    source: str = "abstract",
    target: str = "title",
    threshold: ThresholdOption = None,
    by: "str | PairScorer" = "rouge_recall",
    on_unsupported: Literal["keep", "drop", "replace"] = "keep",
    candidates: int = defaults.CANDIDATES,
    prompt: str | None = None,
    max_length: int = defaults.FINETUNING["max_length"],
    dtype: str = "auto",
    seed: int = 0,
    **generate_kwargs: Any,
) -> Data:
    """Generate a new target for each row under the threshold. Of a `DatasetDict`, only "train" changes.

    Adds `generated` and `original_<target>`, and scores the new targets. A row without a source gets no generation.
    The model and the tokenizer are left as they were.

    Args:
        model: An encoder-decoder or decoder-only model, best trained on the rows that pass.
        tokenizer: Its tokenizer.
        source: The column that the model reads.
        target: The column that it writes.
        threshold: The score that a target needs, or "auto". By default 0.8; by "entailment", that it is `entailed`.
        by: "rouge_recall" or "entailment", computed if absent; or a `RougeRecall` or `Entailment` of your own.
        on_unsupported: For a generation that is empty or still under the threshold: "keep" the original, "drop" the
            row, or "replace" the original anyway.
        candidates: How many to generate a row. Of those that pass, the one is taken that is most like the others,
            is best supported and repeats itself least.
        prompt: A template with `{source}` in it. By default "summarize: {source}" for T5, the bare source for other
            encoder-decoders, and the source, an empty line and "Title:" for decoder-only models.
        max_length: The most input tokens. The end of the source is cut.
        dtype: "auto" is bf16 where the hardware has it, else the model's own precision.
        seed: For sampling, and for "auto".
        generate_kwargs: For `model.generate`. By default 5 beams, and room for targets as long as the dataset's.
    """
    check_threshold(threshold)
    if on_unsupported not in ("keep", "drop", "replace"):
        raise ValueError(f"on_unsupported must be 'keep', 'drop' or 'replace', not {on_unsupported!r}.")
    if candidates < 1 or "num_return_sequences" in generate_kwargs:
        raise ValueError("Give the number of generations a row as `candidates`, 1 or more.")
    if source == target:
        raise ValueError(f"The source and the target are both {source!r}. Name two columns.")

    def augment(split: Dataset) -> Dataset:
        require_text(Rows.of(split, [source, target]).table.schema, [source, target])
        refuse_overwrite(split, made := ["generated", f"original_{target}"])
        weighted = threshold == "auto" and by == "rouge_recall" and by not in split.column_names
        scorer_option = RougeRecall(source, target, idf=True) if weighted else by  # it tells mismatches apart better
        split, scorer = _scored(split, scorer_option, (source, target))
        support = Support(split, scorer, threshold, seed)
        has_source, _, supported = support.judge(split)
        weak = np.flatnonzero(has_source & ~supported)

        generator = Generator(
            model,
            tokenizer,
            Rows.of(split, [target]),
            max_length=max_length,
            prompt=prompt,
            dtype=dtype,
            seed=seed,
            candidates=candidates,
            given=generate_kwargs,
        )
        options = dict(generator.options)
        each = options.pop("num_return_sequences")
        new, passed = _best_candidates(generator, Rows.of(split, [source]).subset(weak), support, each)
        taken = passed | (on_unsupported == "replace")
        columns = _replaced(split, weak[taken], new.filter(taken), scorer)

        kept = np.ones(len(split), bool)
        removed = {}
        if on_unsupported == "drop":
            kept = has_source.copy()
            kept[weak[~passed]] = False
            removed = {f"no {source}": int((~has_source).sum()), STILL_UNSUPPORTED: int((~passed).sum())}
        settings = {"source": source, "target": target, "threshold": support.threshold, "by": support.column}
        settings |= {"on_unsupported": on_unsupported, "candidates": each, **generator.settings(), **options}
        facts = {"removed": removed, "mismatched": support.mismatched, **generator.identity()}
        result = with_columns(split, columns, recipe.step("augment_with_generated", settings, columns=made, **facts))
        return result if kept.all() else keep_rows(result, kept)

    return on_train(dataset, augment)


def _scored(dataset: Dataset, by: "str | PairScorer", pair: tuple[str, str]) -> tuple[Dataset, PairScorer]:
    scorer = scorer_behind(dataset, by, pair) if isinstance(by, str) else by
    if tuple(scorer.inputs) != pair:
        raise ValueError(f"The scorer reads {scorer.inputs}, but the source and the target are {list(pair)}.")
    column = scorer.outputs.names[0]
    made = None if isinstance(by, str) else recipe.maker_of(dataset, column)
    outdated = made is not None and _unfitted(made["settings"]) != _unfitted(scorer.settings())
    return score(dataset, scorer) if outdated or column not in dataset.column_names else dataset, scorer


def _unfitted(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != "fitted_on"}


def _best_candidates(
    generator: Callable[[Rows], list[list[str]]], sources: Rows, support: Support, each: int
) -> tuple[pa.Table, np.ndarray]:
    """Each row's new target with its scores, and whether it passes."""
    scorer = support.scorer
    if not len(sources):
        nothing = scorer.outputs.empty_table().append_column(scorer.target, pa.array([], pa.large_string()))
        return nothing, np.zeros(0, bool)
    candidates = generator(sources)
    tokenizer = scorer.tokenizer if isinstance(scorer, RougeRecall) else Tokenizer()
    chosen, passed = [], []
    for piece in sources.pieces(_JUDGED_AT_ONCE // each, any_order=False):
        texts = pa.array([text for row in piece for text in candidates[row]], pa.large_string())
        scores = _score_targets(scorer, sources.take(np.repeat(piece, each)), texts)
        supported = support.passes(scores) & has_text(texts)
        best = choose(texts, scores[support.column].to_numpy(), supported, each, tokenizer)
        chosen.append(scores.append_column(scorer.target, texts).take(best))
        passed.append(supported[best])
    return pa.concat_tables(chosen), np.concatenate(passed)


def _score_targets(scorer: PairScorer, sources: pa.Table, targets: Any) -> pa.Table:
    return scorer.columns_for(Rows(sources.append_column(scorer.target, targets)), shared=True)


def _replaced(dataset: Dataset, rows: np.ndarray, new: pa.Table, scorer: PairScorer) -> dict[str, Any]:
    """The columns that change when these rows take the targets and scores in `new`."""
    target = scorer.target
    values = dict(zip(new.column_names, new.columns))
    if "rouge_recall" in dataset.column_names and "rouge_recall" not in values:
        recall = scorer_behind(dataset, "rouge_recall", (scorer.source, target)).fitted(dataset)
        values["rouge_recall"] = _score_targets(recall, Rows.of(dataset, [scorer.source]).take(rows), new[target])[0]
    for name in dataset.column_names:  # other scores of the old target no longer describe the row
        if name not in values and target in (recipe.maker_of(dataset, name) or {}).get("inputs", []):
            values[name] = pa.nulls(len(rows))
    if is_list(dataset.data.schema.field(target).type):
        values[target] = pa.array([[text] for text in new[target].to_pylist()], pa.list_(pa.string()))
    values["generated"] = pa.array(np.ones(len(rows), bool))
    columns = {"generated": pa.chunked_array([np.zeros(len(dataset), bool)])}
    columns |= {name: read_column(dataset, name) for name in values if name in dataset.column_names}
    originals = {} if f"original_{target}" in dataset.column_names else {f"original_{target}": columns[target]}
    return {name: _patched(old, rows, values[name]) for name, old in columns.items()} | originals | row_ids(dataset)


def _patched(column: pa.ChunkedArray, rows: np.ndarray, values: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    kind = pa.string() if pa.types.is_null(column.type) else column.type
    places = np.arange(len(column))
    places[rows] = len(column) + np.arange(len(rows))
    both = pa.concat_tables(pa.table({"values": part.cast(kind)}) for part in (column, values))
    return Rows(both).take(places).column(0)
