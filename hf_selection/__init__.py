"""Choose, repair and publish training data. Scoring adds columns; selecting reads them."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import hf_selection` loads neither torch nor transformers.
_HOMES = {
    "RougeRecall": "scores.rouge",
    "Tfidf": "scores.tfidf",
    "Covariance": "scores.covariance",
    "Entailment": "scores.entailment",
    "TitleQuality": "scores.metric",
    "score": "scores.score",
    "at_least": "selection.select",
    "select": "selection.select",
    "prune": "selection.prune",
    "ForgettingCallback": "training.forgetting",
    "ResamplingCallback": "training.resampling",
    "find_threshold": "selection.threshold",
    "augment_with_generated": "generation.augment",
    "compare": "comparison.compare",
    "report": "publishing.report",
    "push_to_hub": "publishing.hub",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
