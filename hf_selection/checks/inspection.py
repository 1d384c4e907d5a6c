"""Gathering the evidence on every label of a dataset: learning from a sample of train, then reading all splits."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from datasets import Dataset

from hf_selection.checks.evidence import Evidence, of_tracking_alone
from hf_selection.checks.features import Features, Items, RowFeatures, Vectors, WordFeatures
from hf_selection.checks.noise import NoiseModel, Reading
from hf_selection.checks.opinions import Opinion, opinions_of
from hf_selection.checks.sampling import Draws, distinct_keys
from hf_selection.checks.tags import TagTargets, Targets, targets_of
from hf_selection.checks.trusted import TrustedModel
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.fields import require_text, type_of
from hf_selection.data.keys import column_keys, combine
from hf_selection.data.labels import MISSING
from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows, inverse
from hf_selection.data.steps import CheckSettings
from hf_selection.selection.support import rows_with_text
from hf_selection.text.index import Ragged

_FEWEST_IN_A_CLASS = 3
_MOST_CLASSES = 2000
_MOST_ITEMS = 50_000  # to learn from
_MOST_CELLS = 20_000_000  # items times classes, to learn from
_CELLS_AT_ONCE = 2_000_000
_ASSURED_ROWS = 20  # of each class, in the sample


@dataclass(frozen=True)
class Split:
    """A split's rows, and their items.

    Attributes:
        items: The numbers of each row's items.
        given: Each item's class.
        has_content: Which rows have something to be judged by.
    """

    rows: Dataset
    settings: CheckSettings
    items: Ragged
    given: np.ndarray
    has_content: np.ndarray

    @classmethod
    def of(cls, rows: Dataset, settings: CheckSettings, targets: Targets) -> Split:
        require_text(rows.data.schema, settings.text)
        offsets = targets.offsets(rows)
        has_content = np.diff(offsets) > 0
        if settings.vectors is not None:
            has_content &= Vectors.ready(rows, settings.vectors).rows.list_lengths() > 0
        elif settings.text:
            has_content &= rows_with_text(rows, settings.text)
        items = Ragged(np.arange(offsets[-1]), offsets)
        return cls(rows, settings, items, targets.read(rows, settings.label), has_content)

    @cached_property
    def content_keys(self) -> dict[str, np.ndarray]:
        """Of the columns that say what a row is: its texts, or else its vector."""
        names = self.settings.text or filter(None, [self.settings.vectors])
        return {name: column_keys(self.rows, name) for name in names}

    @cached_property
    def keys(self) -> np.ndarray:
        """A key of its own for each row. Verdicts are stored by these, so they must never change."""
        return distinct_keys(combine(np.zeros(len(self.rows), np.uint64), *self.content_keys.values()))

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.keys, self.settings.seed)


@dataclass(frozen=True)
class Judged:
    """The evidence on the `items` of a split that could be judged. Its classes are numbered among the learned."""

    items: np.ndarray
    evidence: Evidence


class Inspection:
    """What was learned from the train split.

    Attributes:
        settings: With the model that is in force.
        splits: Those that have the columns.
        classes: The classes that have enough rows to be learned.
        numbers: Each class's place among those, or `MISSING`. A last entry is for `MISSING` itself.

    Raises:
        ValueError: A column is missing or of the wrong type, or the labels are no classes that can be learned.
    """

    def __init__(self, splits: dict[str, Dataset], settings: CheckSettings) -> None:
        needed = [*settings.text, settings.label, *filter(None, [settings.vectors])]
        others = {name: rows for name, rows in splits.items() if all(type_of(rows.data.schema, one) for one in needed)}
        splits = {"train": splits["train"]} | others
        self.targets = targets_of(list(splits.values()), settings.text, settings.label, settings.missing_labels)
        self.settings = settings
        self.splits = {name: Split.of(rows, settings, self.targets) for name, rows in splits.items()}
        train = self.splits["train"]
        self.classes = self._learnable_classes(train)
        self.numbers = np.full(len(self.targets.names) + 1, MISSING)
        self.numbers[self.classes] = np.arange(len(self.classes))
        self._features: dict[str, Features] = {}
        self._noise: NoiseModel | None = None
        self._trusted: TrustedModel | None = None
        self._learned_from = np.zeros(0, np.int64)
        if settings.text or settings.vectors:
            self._learn()

    def judge(self, name: str) -> Judged:
        """The evidence on a split. An item of a class too small to be learned is left out."""
        split = self.splits[name]
        is_pending = np.repeat(split.has_content, split.items.lengths)
        is_pending &= (split.given == MISSING) | (self.numbers[split.given] != MISSING)
        given = self.numbers[split.given]
        opinions = [] if isinstance(self.targets, TagTargets) or name != "train" else opinions_of(split.rows, given)
        parts = []
        if self._noise is None:
            is_pending &= ~np.isnan(opinions[0].doubts) & (given != MISSING) if opinions else False
        elif name == "train":
            parts.append(self._judged(self._learned_from, self._noise.own_reading(), self._sample, given, opinions))
            is_pending[self._learned_from] = False

        rows = np.flatnonzero(split.items.sums(is_pending))
        chunk_numbers = np.cumsum(split.items.lengths[rows]) // min(_MOST_ITEMS, _CELLS_AT_ONCE // len(self.classes))
        with progress_bar("Checking labels", len(rows)) as bar:
            for chunk in np.split(rows, np.flatnonzero(np.diff(chunk_numbers)) + 1) if len(rows) else []:
                parts.append(self._read(name, chunk, is_pending, given, opinions))
                bar.update(len(chunk))
        return _joined(parts)

    def features(self, name: str) -> Features:
        if name not in self._features:
            self._features[name] = self._features_of(self.splits[name].rows)
        return self._features[name]

    def _learnable_classes(self, train: Split) -> np.ndarray:
        is_usable = np.repeat(train.has_content, train.items.lengths) & (train.given != MISSING)
        counts = np.bincount(train.given[is_usable], minlength=1)
        classes = np.flatnonzero(counts >= _FEWEST_IN_A_CLASS)
        if len(classes) < 2:
            raise NoEvidenceError(
                f"Column {self.settings.label!r} has {np.count_nonzero(counts):,} classes in {counts.sum():,} rows. "
                f"A check needs two classes with {_FEWEST_IN_A_CLASS} rows each. Check `text=` and `label=`."
            )
        if len(classes) > _MOST_CLASSES:
            raise NoEvidenceError(
                f"Column {self.settings.label!r} has {len(classes):,} classes, and a check takes {_MOST_CLASSES:,}. "
                "Check `label=`, or check the rows of a group of related classes at a time."
            )
        return classes

    def _learn(self) -> None:
        self._learned_from, self._sample = self._sample_of("train")
        given = self.numbers[self.splits["train"].given[self._learned_from]]
        self._noise = NoiseModel(self._sample, given, len(self.classes))
        name = self.settings.trusted
        if name is None:
            return
        numbers, items = self._sample_of(name)
        classes = self.numbers[self.splits[name].given[numbers]]
        for absent in np.setdiff1d(np.arange(len(self.classes)), classes)[:1]:
            raise ValueError(
                f"The trusted split {name!r} has no row of the class {self.targets.names[self.classes[absent]]!r}, "
                "so it cannot tell whether that label is ever right. Add some, or give verdicts as `verified=`."
            )
        self._trusted = TrustedModel(self._noise, items, classes, self._sample, given)

    def _sample_of(self, name: str) -> tuple[np.ndarray, Items]:
        """The numbers and the features of as many labelled items as are worth learning from, in random order."""
        split = self.splits[name]
        is_labelled = self.numbers[split.given] != MISSING
        order = split.draws.random_order
        order = order[(split.has_content & (split.items.sums(is_labelled) > 0))[order]]
        most = min(_MOST_ITEMS, _MOST_CELLS // len(self.classes))
        if split.items.lengths[order].sum() > most:
            order = order[np.sort(_with_rare_classes_first(split, order, most))]
        numbers = split.items.take(order).values
        items = self.features(name).of(order)
        if is_labelled[numbers].all():
            return numbers, items
        return numbers[is_labelled[numbers]], items.take(np.flatnonzero(is_labelled[numbers]))

    def _features_of(self, rows: Dataset) -> Features:
        settings = self.settings
        if settings.vectors is not None:
            return RowFeatures(rows, settings.text, [self._ready_vectors(rows, settings.vectors)])
        from hf_selection.models.classification import default_encoder
        from hf_selection.models.encoder import Encoder
        from hf_selection.models.vectors import text_vectors, word_vectors

        if not self._features:
            self._encoder = Encoder(settings.model or default_encoder(rows, settings.text), settings.revision)
            self.settings = replace(settings, model=self._encoder.name, revision=self._encoder.revision)
        encoder = self._encoder
        texts = [Rows.of(rows, [name]) for name in settings.text]
        if isinstance(self.targets, TagTargets):
            return WordFeatures(rows, settings.text[0], Vectors(word_vectors(encoder, texts[0]), encoder.width))
        return RowFeatures(rows, settings.text, [Vectors(text_vectors(encoder, one), encoder.width) for one in texts])

    def _ready_vectors(self, rows: Dataset, name: str) -> Vectors:
        if isinstance(self.targets, TagTargets):
            raise ValueError("Tags are checked word by word, which one vector a row cannot do. Leave out `vectors=`.")
        vectors = Vectors.ready(rows, name)
        if self._noise is not None and vectors.width != self._sample.vectors.shape[1]:
            raise ValueError(f"The vectors in {name!r} must have the same length in all splits.")
        return vectors

    def _read(
        self, name: str, rows: np.ndarray, is_pending: np.ndarray, given: np.ndarray, opinions: list[Opinion]
    ) -> Judged:
        numbers = self.splits[name].items.take(rows).values
        places = np.flatnonzero(is_pending[numbers])
        wanted = numbers[places]
        if self._noise is None:
            reading = of_tracking_alone(opinions[0].take(wanted), given[wanted], len(self.classes))
            return self._judged(wanted, reading, None, given, opinions[1:])
        items = self.features(name).of(rows)
        items = items if len(wanted) == len(numbers) else items.take(places)
        reading = self._noise.reading(items, given[wanted], is_train=name == "train")
        return self._judged(wanted, reading, items if name == "train" else None, given, opinions)

    def _judged(
        self, numbers: np.ndarray, reading: Reading, train: Items | None, given: np.ndarray, opinions: list[Opinion]
    ) -> Judged:
        trusted = None
        if self._trusted is not None and train is not None:
            trusted = self._trusted.posterior(reading, train, given[numbers])
        return Judged(numbers, Evidence.of(reading, given[numbers], [one.take(numbers) for one in opinions], trusted))


def _with_rare_classes_first(split: Split, order: np.ndarray, most: int) -> np.ndarray:
    """The places in `order` of rows with about so many items, among them some of each class."""
    items = split.items.take(order)
    classes = split.given[items.values]
    by_class = np.argsort(classes, kind="stable")
    ranks = (np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class]))[inverse(by_class)]
    urgency = np.minimum(np.minimum.reduceat(ranks, items.offsets[:-1]), _ASSURED_ROWS)
    places = np.argsort(urgency, kind="stable")
    return places[: 1 + np.searchsorted(np.cumsum(items.lengths[places]), most)]


def _joined(parts: list[Judged]) -> Judged:
    if not parts:
        nothing = np.zeros((0, 2), np.float32)
        return Judged(np.zeros(0, np.int64), Evidence(nothing.astype(int), nothing, nothing, np.zeros(0, bool)))
    columns = [np.concatenate([getattr(part.evidence, one.name) for part in parts]) for one in fields(Evidence)]
    return Judged(np.concatenate([part.items for part in parts]), Evidence(*columns))
