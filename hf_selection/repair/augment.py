"""`augment_with_generated`: replace the targets that their sources do not support (Glazkova's step 4)."""

from dataclasses import replace
from typing import get_args

from datasets import Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_selection.data import defaults
from hf_selection.data.arguments import check_choice
from hf_selection.data.columns import keep_rows, with_columns
from hf_selection.data.defaults import OnUnsupported
from hf_selection.data.rows import Rows
from hf_selection.data.splits import Data, on_train
from hf_selection.models.generation import Generator
from hf_selection.repair.regeneration import regenerate
from hf_selection.repair.targets import check_pair
from hf_selection.runtime import cache
from hf_selection.scores.pairs import PairScorer, check_pair_scorer, scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.support import STILL_UNSUPPORTED, Support, ThresholdOption, check_threshold


def augment_with_generated(
    dataset: Data,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    *,
    source: str = "abstract",
    target: str = "title",
    threshold: ThresholdOption = None,
    by: str | PairScorer = "rouge_recall",
    on_unsupported: OnUnsupported = "keep",
    candidates: int = defaults.CANDIDATES,
    prompt: str | None = None,
    max_length: int = defaults.FINETUNING.max_length,
    dtype: str = "auto",
    seed: int = 0,
    **generate_kwargs: object,
) -> Data:
    """Generate a new target for each row under the threshold. A row without a source gets none.

    Rows are judged as they now stand, also if they were edited after scoring. The model and the tokenizer are left as
    they were.

    Args:
        dataset: Of a `DatasetDict`, only "train" changes.
        model: An encoder-decoder or decoder-only model, best trained on the rows that pass.
        tokenizer: Its tokenizer.
        source: The column that the model reads.
        target: The column that it writes.
        threshold: The score that a target needs, or "auto". By default 0.8; by "entailment", that it is `entailed`.
        by: "rouge_recall" or "entailment", computed if absent; or a `PairScorer`, ours or your own.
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

    Returns:
        The rows with their new targets and scores, and the columns `generated` and `original_<target>`.

    Raises:
        ValueError: A column is missing, a new one would replace one of yours, or an argument is out of range.
        TypeError: The model cannot generate.
    """
    check_threshold(threshold, by)
    check_choice(on_unsupported, "on_unsupported", get_args(OnUnsupported))
    if candidates < 1 or "num_return_sequences" in generate_kwargs:
        raise ValueError("Give the number of generations a row as `candidates`, 1 or more.")

    def augment(split: Dataset) -> Dataset:
        check_pair(split, source, target, regenerates=True)
        scorer = _scorer(split, by, source, target, threshold)
        generator = Generator(
            model,
            tokenizer,
            Rows.of(split, [target]),
            max_length=max_length,
            prompt=prompt,
            dtype=dtype,
            seed=seed,
            candidates=candidates,
            options=generate_kwargs,
        )
        scored, support = Support.measure(split, scorer, threshold, seed)
        outcome = regenerate(scored, generator, support, on_unsupported)
        reasons = Reasons(len(split))
        if on_unsupported == "drop":
            reasons.remove(~outcome.has_source, f"no {source}")
            reasons.remove(outcome.failed, STILL_UNSUPPORTED)
        step = replace(outcome.step, removed=reasons.counts())
        return keep_rows(with_columns(scored, outcome.columns, step), reasons.keep)

    with cache.job():
        return on_train(dataset, augment)


def _scorer(dataset: Dataset, by: str | PairScorer, source: str, target: str, threshold: ThresholdOption) -> PairScorer:
    if not isinstance(by, str):
        check_pair_scorer(by)
        if (by.source, by.target) != (source, target):
            raise ValueError(
                f"The scorer reads {[by.source, by.target]}, but the source and the target are {[source, target]}."
            )
        return by
    if threshold == "auto" and by == "rouge_recall" and by not in dataset.column_names:
        return RougeRecall(source, target, idf=True)  # it tells mismatches apart better
    return scorer_behind(dataset, by, (source, target))
