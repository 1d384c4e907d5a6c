"""`augment_with_generated`: replace the targets that their sources do not support (Glazkova's step 4)."""

import logging
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_selection.data import defaults
from hf_selection.data.arguments import check_choice
from hf_selection.data.columns import keep_rows, with_columns
from hf_selection.data.defaults import OnUnsupported
from hf_selection.data.fields import pair_in, type_of
from hf_selection.data.rows import Rows
from hf_selection.data.splits import on_train, train_split
from hf_selection.models.generation import Generator
from hf_selection.repair.regeneration import cut_notice, regenerate
from hf_selection.repair.targets import check_pair
from hf_selection.repair.writers import FunctionWriter, Writer, WritingFunction
from hf_selection.runtime import cache
from hf_selection.scores.pairs import PairScorer, check_pair_scorer, scorer_behind
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.pairing import is_like_the_paper
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.support import STILL_UNSUPPORTED, Support, ThresholdOption, check_threshold

logger = logging.getLogger(__name__)
_CHAT_LENGTH = 2048


def augment_with_generated[Data: (Dataset, DatasetDict)](
    dataset: Data,
    model: PreTrainedModel | WritingFunction,
    tokenizer: PreTrainedTokenizerBase | None = None,
    *,
    source: str = "abstract",
    target: str | None = None,
    threshold: ThresholdOption = None,
    by: str | PairScorer = "rouge_recall",
    on_unsupported: OnUnsupported = "keep",
    candidates: int | None = None,
    prompt: str | None = None,
    chat: bool | None = None,
    max_length: int | None = None,
    dtype: str = "auto",
    seed: int = 0,
    **generate_kwargs: object,
) -> Data:
    """Generate a new target for each row under the threshold. A row without a source gets none.

    Rows are judged as they now stand, also if they were edited after scoring. The model and the tokenizer are left as
    they were.

    Args:
        dataset: Of a `DatasetDict`, only "train" changes.
        model: An encoder-decoder or decoder-only model, best trained on the rows that pass; a chat model; or a
            function from a list of prompts to a list of texts, such as a `ServerWriter`. Where the source is a chat,
            each of a function's prompts is a list of messages.
        tokenizer: The model's.
        source: The column that the model reads. A column of whole chats needs no `target`: its last answer is that.
        target: The column that it writes, by default "title". With "replace", one that is not there yet is added.
        threshold: The score that a target needs, or "auto". By default 0.8; by "entailment", that it is `entailed`.
        by: "rouge_recall" or "entailment", computed if absent; the column of another of our scorers; or a
            `PairScorer`, ours or your own. The default is refused where most targets use other words than their
            sources, as answers and translations do.
        on_unsupported: For a generation that is empty, under the threshold, a mere sentence of its source, or
            contradicted by the `Entailment` that scored the rows: "keep" the original, "drop" the row, or
            "replace" the original anyway.
        candidates: How many to generate a row: by default 5, and by a function 1. Of those that pass, the one is taken
            that is most like the others, is best supported and repeats itself least.
        prompt: A template with `{source}` in it. By default "summarize: {source}" for T5, the bare source for other
            encoder-decoders, and the source, an empty line and "Title:" for decoder-only models. A chat model or a
            function is asked for a title or a summary if the target is called so, and else gets the bare source.
        chat: Whether the prompt goes into the chat template. By default it does if the tokenizer has one.
        max_length: The most input tokens: by default 256, and for a chat model 2,048. The end of a text is cut, and the
            start of a chat. How many were is logged.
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
    if (candidates is not None and candidates < 1) or "num_return_sequences" in generate_kwargs:
        raise ValueError("Give the number of generations a row as `candidates`, 1 or more.")
    source, target = pair_in(train_split(dataset).data.schema, source, target)

    def writer_for(split: Dataset) -> Writer:
        if tokenizer is None:
            has_model_options = generate_kwargs or max_length or chat is not None
            if isinstance(model, torch.nn.Module) or not callable(model) or has_model_options:
                raise TypeError("Pass a model with its tokenizer, or a function without one and without its options.")
            return FunctionWriter(model, target, prompt, candidates)
        if not isinstance(model, torch.nn.Module):
            raise TypeError("A function takes no tokenizer.")
        whole: Any = model  # it may be wrapped, by PEFT or for several processes
        is_chat_model = bool(tokenizer.chat_template) and chat is not False
        return Generator(
            whole,
            tokenizer,
            Rows.of(split, [target]),
            max_length=max_length or (_CHAT_LENGTH if is_chat_model else defaults.FINETUNING.max_length),
            chat=chat,
            prompt=prompt,
            dtype=dtype,
            seed=seed,
            candidates=candidates or defaults.CANDIDATES,
            options=generate_kwargs,
        )

    def augment(split: Dataset) -> Dataset:
        if on_unsupported == "replace" and type_of(split.data.schema, target) is None:
            split = with_columns(split, {target: pa.nulls(len(split), pa.string())})
        check_pair(split, source, target, regenerates=True)
        scorer = _scorer(split, by, source, target, threshold)
        writer = writer_for(split)
        scored, support = Support.measure(split, scorer, threshold, seed)
        outcome = regenerate(scored, writer, support, on_unsupported, seed)
        if outcome.step.cut:
            logger.warning("%s", cut_notice(outcome.step))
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
    is_default = threshold is None and by == "rouge_recall" and by not in dataset.column_names
    if is_default and not is_like_the_paper(dataset, RougeRecall(source, target)):
        raise ValueError(
            f"Most targets use too few of their sources' words for the threshold {defaults.THRESHOLD}, so good ones "
            "would be rewritten. Judge them by meaning, with `by=hfs.Similarity(...)` or `hfs.Likelihood(...)`, or "
            "give a `threshold=`."
        )
    if threshold == "auto" and by == "rouge_recall" and by not in dataset.column_names:
        return RougeRecall(source, target, idf=True)  # it tells mismatches apart better
    return scorer_behind(dataset, by, (source, target))
