"""Which columns the report quotes."""

from collections.abc import Iterable
from dataclasses import dataclass

from datasets import Dataset

from hf_selection.data.fields import type_of
from hf_selection.data.recipe import last_of
from hf_selection.data.steps import CheckStep, DuplicateStep, GenerateStep, PruneStep, ScoreStep, SelectStep, Step
from hf_selection.publishing.quoting import has_text_column
from hf_selection.scores.pairs import PAIR_SCORERS
from hf_selection.text.arrays import is_text


@dataclass(frozen=True)
class QuotedColumns:
    """The columns with a row's text, its class, and its (source, target)."""

    text: list[str] | None = None
    label: str | None = None
    pair: tuple[str, str] | None = None

    def completed(self, dataset: Dataset, steps: list[Step]) -> QuotedColumns:
        """With those that were not given taken from the recipe or the usual names, as far as the dataset has them."""
        label = self.label or _last(map(_label_of, steps)) or "label"
        pair = self.pair or _last(map(_pair_of, steps)) or ("abstract", "title")
        text = self.text or _last(map(_text_of, steps)) or _largest_texts(dataset, label)
        has_label = type_of(dataset.data.schema, label) is not None
        has_pair = all(has_text_column(dataset, name) for name in pair)
        return QuotedColumns(text, label if has_label else None, pair if has_pair else None)

    def content(self, dataset: Dataset, steps: list[Step]) -> list[str]:
        """The columns in which two rows must agree to be copies."""
        searched = last_of(steps, DuplicateStep)
        if searched is not None:
            return searched.settings.text
        known = self.completed(dataset, steps)
        return list(self.text or known.pair or known.text or [])


def _last[T](values: Iterable[T | None]) -> T | None:
    return next(filter(None, reversed(list(values))), None)


def _label_of(step: Step) -> str | None:
    return step.settings.label if isinstance(step, SelectStep | PruneStep | CheckStep) else None


def _pair_of(step: Step) -> tuple[str, str] | None:
    if isinstance(step, GenerateStep):
        return step.settings.source, step.settings.target
    if isinstance(step, ScoreStep) and step.call in PAIR_SCORERS:
        return step.inputs[0], step.inputs[1]
    return None


def _text_of(step: Step) -> list[str] | None:
    if isinstance(step, CheckStep | DuplicateStep):
        return step.settings.text
    return step.inputs if isinstance(step, ScoreStep) and "text" in step.settings else None


def _largest_texts(dataset: Dataset, label: str) -> list[str]:
    """The one or two string columns with the most text, in their order."""
    table = dataset.data.table
    sizes = {field.name: table[field.name].nbytes for field in table.schema if is_text(field.type)}
    sizes.pop(label, None)
    largest = sorted(sizes, key=lambda name: -sizes[name])[:2]
    return [name for name in sizes if name in largest and sizes[name] * 8 > sizes[largest[0]]]
