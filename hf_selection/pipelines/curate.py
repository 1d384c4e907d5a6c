"""`curate`: remove or regenerate the targets that their sources do not support (Glazkova)."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from datasets import Dataset

from hf_selection.data import defaults
from hf_selection.data.columns import keep_rows, refuse_overwrite, with_columns, with_steps
from hf_selection.data.defaults import OnUnsupported, ScorerName
from hf_selection.data.fields import pair_in
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.splits import splits_of
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.curate_settings import CurateSettings
from hf_selection.pipelines.layouts import CHAT_COLUMNS
from hf_selection.pipelines.result import Outcome, Result
from hf_selection.pipelines.sources import DataSource, Loaded, load
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.tasks import CurateTask
from hf_selection.repair.targets import check_pair
from hf_selection.runtime import cache
from hf_selection.scores.base import Scorer
from hf_selection.scores.pairs import PairScorer
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.mismatches import judge_pairs
from hf_selection.selection.pairing import cheapest_that_separates, is_like_the_paper
from hf_selection.selection.reasons import Reasons
from hf_selection.selection.support import (
    STILL_UNSUPPORTED,
    Support,
    ThresholdOption,
    complete_pairs,
    rows_where,
)
from hf_selection.text.arrays import has_words

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from hf_selection.models.finetuning import Finetuning
    from hf_selection.repair.writers import Writer


def curate(
    data: DataSource,
    *,
    source: str = "abstract",
    target: str | None = None,
    threshold: ThresholdOption = None,
    scorer: ScorerName | PairScorer | None = None,
    scorer_model: str | None = None,
    language: str | None = None,
    stem: bool = True,
    regenerate: str | None = None,
    server: str | None = None,
    mask: str | None = None,
    on_unsupported: OnUnsupported = "drop",
    candidates: int | None = None,
    prompt: str | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_length: int | None = None,
    shard: bool = False,
    seed: int = 0,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    config: str | None = None,
) -> Result:
    """Score each pair of the train split, and remove those under the threshold or without a source or target.

    With `regenerate`, a model is trained on the kept rows and rewrites the others, and is then trained afresh on the
    result. An interrupted job goes on from its last finished epoch or batch of generations.

    Args:
        data: A `Dataset`, a `DatasetDict`, a file, a folder, or a Hub id.
        source: The column of long texts, in any letter case. Dots name a field within a column.
        target: The column that they should support, by default "title". A column of whole chats as `source` needs none.
        threshold: The score to reach, or "auto". By default 0.8 for recall, for "entailment" that the row is
            `entailed`, and else "auto".
        scorer: "rouge", "rouge-idf", "similarity", "likelihood", "entailment", or a `PairScorer`. By default "rouge"
            for data like the paper's or with a number as `threshold`. Otherwise, with "auto", it is "rouge-idf" if
            that tells real pairs from mismatched ones, and else "similarity".
        scorer_model: The model of a scorer that has one.
        language, stem: As for `RougeRecall`.
        regenerate: The Hub id or folder of the model to train.
        server: The address of a `ServerWriter` that has the model `regenerate`. Nothing is trained then.
        mask: A model to train with `MaskingCollator`, in place of regenerating. Every complete row then stays, unless
            `threshold` or `scorer` is given.
        on_unsupported, candidates, prompt: As for `augment_with_generated`, but a row that fails again is dropped.
        epochs, batch_size, learning_rate, max_length: By default 3, 4 for each process, 4e-5, and 256 tokens.
        shard: Whether to divide the model among the processes of a launch, by FSDP2.
        seed: For training, sampling and "auto".
        encoding: Of text files.
        columns: The names of the columns, for files without a header.
        config: Of a Hub dataset.

    Returns:
        The rows that stay, those that were removed with their reasons, and the model.

    Raises:
        ValueError: The data cannot be read, a column is missing, the arguments do not go together, or no row passes.

    Examples:
        >>> pairs = Dataset.from_dict({"abstract": ["We prune networks."] * 2, "title": ["Pruning networks", "Cats"]})
        >>> curate(pairs).removed["reason"][:]
        ['rouge_recall under 0.8']
    """
    if regenerate and mask:
        raise ValueError("Give either `regenerate=` or `mask=`.")
    model = regenerate or mask
    training = TrainingOptions(
        model=None if model is None else str(model),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        prompt=prompt,
        shard=shard or None,
    )
    settings = CurateSettings(
        source=source,
        target=target,
        threshold=threshold,
        scorer=scorer,
        scorer_model=scorer_model,
        language=language,
        stem=stem,
        on_unsupported=on_unsupported,
        candidates=candidates,
        seed=seed,
        training=training,
        masks=bool(mask),
        server=server,
    )
    wanted = [source] if target is None and source.strip().lower() in CHAT_COLUMNS else [source, target or "title"]
    named_by = "`source=` and `target=`, which also take a field such as translation.en"
    loaded = load(data, ReadOptions(wanted, encoding, columns, named_by=named_by), config)
    with cache.job():
        return _Job(loaded, settings).run()


class _Job:
    def __init__(self, loaded: Loaded, settings: CurateSettings) -> None:
        self.loaded = loaded
        self.settings = settings
        source, target = pair_in(loaded.train.data.schema, loaded.column(settings.source, "source"), settings.target)
        self.source = source
        self.target = loaded.column(target, "target")
        self.reasons = Reasons(len(loaded.train))
        self.findings: list[Finding] = []
        self._started = time.perf_counter()

    def run(self) -> Result:
        scored, support = self._judge_rows()
        settings = self.settings
        task = self._task()
        selected = with_steps(scored, support.step(self.reasons.counts()))
        outcome = Outcome(scored, selected, self.reasons, task, QuotedColumns(pair=(self.source, self.target)))
        self.findings += _findings(support, len(scored))
        if settings.training.model is None:
            return Result.of(self.loaded, outcome, self.findings, call=settings.code())

        if settings.server is not None:
            from hf_selection.repair.server import ServerWriter
            from hf_selection.repair.writers import FunctionWriter

            server = ServerWriter(settings.server, settings.training.model)
            writer = FunctionWriter(server, self.target, settings.training.prompt, settings.candidates)
            outcome = replace(outcome, changed=self._regenerate(scored, support, writer), task=self._task())
            return Result.of(self.loaded, outcome, self.findings, call=settings.code())

        from hf_selection.models.finetuning import finetuning_for

        kept = keep_rows(scored, self.reasons.keep)
        finetuning = finetuning_for(kept, self.source, self.target, settings.training)
        finetuning = replace(finetuning, masks=settings.masks, language=settings.language)
        model = self._train(finetuning, kept)
        if not settings.masks:
            generator = finetuning.generator(model, scored, settings.seed, settings.candidates or defaults.CANDIDATES)
            outcome = replace(outcome, changed=self._regenerate(scored, support, generator))
            task = self._task()
            del generator
        changed = outcome.changed
        outcome = replace(outcome, task=replace(task, training=finetuning.options()))
        if self.reasons.keep.sum() > len(kept):  # otherwise the first model was trained on these very rows
            del model
            model = self._train(finetuning, keep_rows(changed, self.reasons.keep))
        return Result.of(self.loaded, outcome, self.findings, model, finetuning.model.tokenizer, settings.code())

    def _judge_rows(self) -> tuple[Dataset, Support]:
        """Score the rows, and give a reason to those that cannot stay as they are."""
        train = self.loaded.train
        settings = self.settings
        check_pair(train, self.source, self.target, regenerates=bool(settings.training.model) and not settings.masks)
        self.reasons.remove(~rows_where(has_words, train, self.source), f"no {settings.source}")
        self.reasons.remove(~rows_where(has_words, train, self.target), f"no {settings.target or self.target.lower()}")
        if not self.reasons.keep.any():
            raise ValueError(
                f"No row has both {self.source!r} and {self.target!r}, so nothing is left to train on. "
                "Check `source=` and `target=`."
            )
        scored, support = self._measure()
        self.reasons.remove(~support.rows_passing(scored), support.failure)
        if not self.reasons.keep.any():
            raise ValueError(
                f"Every row is {support.failure}, so nothing is left to train on. "
                "Lower `threshold=`, or check `source=` and `target=`."
            )
        return scored, support

    def _measure(self) -> tuple[Dataset, Support]:
        """The scores and their cut, with a scorer of our choice where the user has named none."""
        train = self.loaded.train
        settings = self.settings
        recall = partial(RougeRecall, self.source, self.target, stem=settings.stem, language=settings.language)
        if settings.scorer is None and settings.threshold is None:
            if settings.masks:
                settings = replace(settings, threshold=0.0)
            elif not is_like_the_paper(train, recall()):
                judged = judge_pairs(train, recall(idf=True), settings.seed)
                why = f"Most targets use too few of their sources' words for {defaults.THRESHOLD}."
                self.findings.append(Finding("scorer", 0, f"{why} The pairs were judged {judged.reason}."))
                return judged.scored, judged.support
        elif settings.scorer is None and settings.threshold == "auto":
            choice = cheapest_that_separates(train, recall(idf=True), settings.seed)
            self.findings.append(Finding("scorer", 0, f"The pairs were judged {choice.reason}."))
            settings = replace(settings, scorer=choice.scorer)
        scorer = settings.pair_scorer(train, self.source, self.target)
        refuse_overwrite(train, scorer.output_names if isinstance(scorer, Scorer) else [])
        return Support.measure(train, scorer, settings.threshold, settings.seed)

    def _train(self, finetuning: "Finetuning", rows: Dataset) -> "PreTrainedModel":
        validation = splits_of(self.loaded.data).get("validation")
        if validation is not None:
            validation = keep_rows(validation, complete_pairs(validation, self.source, self.target))
        return finetuning.run(rows, validation, self.settings.seed, resumable=True)

    def _regenerate(self, scored: Dataset, support: Support, writer: "Writer") -> Dataset:
        """All rows, with new targets where they were weak. Those that were tried get their final reasons."""
        from hf_selection.repair.regeneration import cut_notice, regenerate

        settings = self.settings
        regeneration = regenerate(scored, writer, support, settings.on_unsupported, settings.seed)
        if regeneration.step.cut:
            self.findings.append(Finding("cut", regeneration.step.cut, cut_notice(regeneration.step)))
        changed = with_columns(scored, regeneration.columns)
        lacks_target = ~rows_where(has_words, changed, self.target)
        goes = regeneration.failed if settings.on_unsupported == "drop" else regeneration.tried & lacks_target
        self.reasons.restore(np.flatnonzero(regeneration.tried))
        self.reasons.remove(goes, STILL_UNSUPPORTED)
        return with_steps(changed, replace(regeneration.step, removed=self.reasons.counts()))

    def _task(self) -> CurateTask:
        seconds = round(time.perf_counter() - self._started, 1)
        return CurateTask(
            source=self.source,
            target=self.target,
            language=self.settings.language,
            masks=self.settings.masks,
            seconds=seconds,
        )


def _findings(support: Support, rows: int) -> list[Finding]:
    if support.mismatched is None:
        return []
    estimate = f"an estimated {support.mismatched:.1%} of the pairs are mismatched"
    summary = f"Chose the threshold {support.threshold:g}; {estimate}."
    return [Finding("mismatched", round(support.mismatched * rows), summary)]
