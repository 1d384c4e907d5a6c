"""The arguments of `curate`: which go together, and the scorer that they name."""

from dataclasses import asdict, dataclass, replace
from typing import get_args

from datasets import Dataset

from hf_selection.data import defaults
from hf_selection.data.arguments import check_choice
from hf_selection.data.defaults import OnUnsupported, ScorerName
from hf_selection.data.stored import public_name
from hf_selection.models.options import TrainingOptions
from hf_selection.pipelines.result import call_code
from hf_selection.scores.pairs import PairScorer, check_pair_scorer
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.pairing import similarity_for
from hf_selection.selection.support import (
    ThresholdOption,
    check_threshold,
)


@dataclass(frozen=True, kw_only=True)
class CurateSettings:
    """The arguments of `curate` that decide its result."""

    source: str
    target: str | None
    threshold: ThresholdOption
    scorer: ScorerName | PairScorer | None
    scorer_model: str | None
    language: str | None
    stem: bool
    on_unsupported: OnUnsupported
    candidates: int | None
    seed: int
    training: TrainingOptions
    masks: bool = False
    server: str | None = None

    def __post_init__(self) -> None:
        check_choice(self.on_unsupported, "on_unsupported", get_args(OnUnsupported))
        if isinstance(self.scorer, str):
            check_choice(self.scorer, "scorer", get_args(ScorerName))
        elif self.scorer is not None:
            check_pair_scorer(self.scorer)
        check_threshold(self.threshold, self.scorer)
        if self.candidates is not None and self.candidates < 1:
            raise ValueError(f"`candidates=` must be 1 or more, not {self.candidates}.")
        tunes_regeneration = self.training.tunes_training or self.candidates or self.on_unsupported != "drop"
        if tunes_regeneration and self.training.model is None:
            raise ValueError("The options for training and generation need a model in `regenerate=`.")
        if self.server and (
            self.training.model is None or self.masks or replace(self.training, prompt=None).tunes_training
        ):
            raise ValueError("`server=` needs its model's name in `regenerate=`, and takes no options for training.")
        if self.masks and (self.candidates or self.on_unsupported != "drop"):
            raise ValueError("`mask=` generates nothing, so it takes no options for generation.")
        if self.scorer_model and self.scorer not in ("entailment", "similarity", "likelihood"):
            raise ValueError("`scorer_model=` needs `scorer='entailment'`, or another scorer that has a model.")

    def pair_scorer(self, rows: Dataset, source: str, target: str) -> PairScorer:
        if self.scorer == "similarity":
            return similarity_for(rows, source, target, self.scorer_model)
        if self.scorer == "likelihood":
            from hf_selection.scores.likelihood import Likelihood

            return Likelihood(source, target, self.scorer_model or defaults.LANGUAGE_MODEL)
        if self.scorer == "entailment":
            from hf_selection.scores.entailment import Entailment

            return Entailment(source, target, self.scorer_model or defaults.ENTAILMENT_MODEL)
        if self.scorer is None or isinstance(self.scorer, str):
            idf = self.scorer == "rouge-idf"
            return RougeRecall(source, target, stem=self.stem, language=self.language, idf=idf)
        if (self.scorer.source, self.scorer.target) != (source, target):
            raise ValueError(f"The scorer reads other columns than the source {source!r} and the target {target!r}.")
        return self.scorer

    def code(self) -> str:
        """The call, without local paths."""
        arguments = vars(self) | asdict(self.training)
        del arguments["training"], arguments["masks"]
        arguments["mask" if self.masks else "regenerate"] = self.training.model and public_name(arguments.pop("model"))
        arguments["server"] = self.server and "URL"
        arguments["scorer_model"] = self.scorer_model and public_name(self.scorer_model)
        if not isinstance(self.scorer, str | None):
            arguments["scorer"] = _Verbatim("your_scorer")
        return call_code("curate", arguments)


class _Verbatim(str):
    __repr__ = str.__str__
