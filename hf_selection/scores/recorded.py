"""Finding the scorer behind a column, to score other pairs the same way."""

from typing import TYPE_CHECKING, TypeAlias

from datasets import Dataset

from hf_selection.core import recipe
from hf_selection.scores.rouge import RougeRecall

if TYPE_CHECKING:
    from hf_selection.scores.entailment import Entailment

PairScorer: TypeAlias = "RougeRecall | Entailment"
_OPTIONS = {"RougeRecall": ("stem", "language", "idf"), "Entailment": ("model", "revision", "dtype")}


def scorer_behind(dataset: Dataset, column: str, pair: tuple[str, str] | None = None) -> PairScorer:
    """The scorer that the recipe names for `column`; else the default one for `pair`, the source and target."""
    made = recipe.maker_of(dataset, column)
    if made is None and pair is not None and column in ("rouge_recall", "entailment"):
        made = {"call": "RougeRecall" if column == "rouge_recall" else "Entailment", "inputs": pair, "settings": {}}
    if made is None or made["call"] not in _OPTIONS:
        raise ValueError(f"No record says that {column!r} scores pairs. Add it with `hfs.score` and `RougeRecall`.")
    if pair is not None and tuple(made["inputs"]) != pair:
        raise ValueError(f"Column {column!r} scores {made['inputs']}, not {list(pair)}. Score that pair first.")
    settings = made["settings"]
    options = {name: settings[name] for name in _OPTIONS[made["call"]] if name in settings}
    if made["call"] == "Entailment":
        from hf_selection.scores.entailment import Entailment

        try:
            return Entailment(*made["inputs"], **options)
        except OSError as error:  # the recipe holds no local paths
            raise ValueError(f"Could not load the model behind {column!r}. Pass the scorer itself as `by`.") from error
    if settings.get("tokenizer", "").startswith("custom"):
        raise ValueError(f"Column {column!r} was made with your own tokenizer. Pass the scorer itself as `by`.")
    return RougeRecall(*made["inputs"], column=column, **options)
