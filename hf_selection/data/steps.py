"""The steps of a recipe: what one call did, with the arguments that would do it again."""

from dataclasses import asdict, dataclass, field

from hf_selection import __version__
from hf_selection.data.defaults import Direction, OnUnsupported, TrackedMethod


@dataclass(frozen=True, kw_only=True)
class Step:
    """What all steps have.

    Attributes:
        call: The public name that was called.
        columns: The columns that it made.
        removed: How many rows it removed, by reason.
        id: Tells this step from an equal one that was taken on other rows, or at another time.
        follows: The id of the step before it. Concatenated datasets have several such chains.
    """

    call: str
    columns: list[str] = field(default_factory=list)
    removed: dict[str, int] = field(default_factory=dict)
    version: str = __version__
    id: str = ""
    follows: str = ""

    def code(self) -> str:
        """Python that takes this step on `dataset`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ScoreStep(Step):
    """`score` with one scorer, whose class is `call`.

    Attributes:
        settings: The scorer's own account of what decides its values.
        inputs: The columns that it read.
        algorithm: The version of our scorer, or None for one of the user's.
        checksum: Of the rows' inputs and scores together, to tell later whether the scores are still theirs.
    """

    settings: dict[str, object]
    inputs: list[str]
    algorithm: int | None = None
    checksum: str | None = None

    @property
    def has_custom_tokenizer(self) -> bool:
        return str(self.settings.get("tokenizer")).startswith("custom")

    def code(self) -> str:
        if self.algorithm is None:
            return f"# your scorer: {self.call!r}, with {self.settings!r}\ndataset = hfs.score(dataset, your_scorer)"
        given = {name: value for name, value in self.settings.items() if name not in ("tokenizer", "fitted_on")}
        tokenizer = ", tokenizer=your_tokenizer" if self.has_custom_tokenizer else ""
        return f"dataset = hfs.score(dataset, hfs.{self.call}({keywords(given)}{tokenizer}))"


@dataclass(frozen=True, kw_only=True)
class SelectSettings:
    by: str | None = None
    fraction: float | None = None
    threshold: float | None = None
    keep: Direction = "highest"
    label: str | None = None
    seed: int | None = None


@dataclass(frozen=True, kw_only=True)
class SelectStep(Step):
    call: str = "select"
    settings: SelectSettings
    mismatched: float | None = None  # the estimate that came with the threshold "auto"

    def code(self) -> str:
        return f"dataset = hfs.select(dataset, {keywords(asdict(self.settings))})"


@dataclass(frozen=True, kw_only=True)
class PruneSettings:
    fraction: float | None = None
    label: str | None = None
    method: TrackedMethod = "soft"
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class PruneStep(Step):
    call: str = "prune"
    settings: PruneSettings

    def code(self) -> str:
        return f"dataset = hfs.prune(dataset, {keywords(asdict(self.settings))})"


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The training run that was tracked, as far as it is known."""

    model: str | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int | None = None


@dataclass(frozen=True, kw_only=True)
class TrackStep(Step):
    """`track`, or the `add_columns` of a `ForgettingCallback` or a `Tracker`, as `call` says."""

    settings: RunSettings
    arguments: dict[str, object] = field(default_factory=dict)  # of `track`

    def code(self) -> str:
        if self.call == "track":
            return f"dataset = hfs.track(dataset, {keywords(self.arguments)})"
        if self.call == "Tracker":
            return "# after training with `tracker.update`\ndataset = tracker.add_columns(dataset)"
        note = f"# after training with callbacks=[forgetting]: {keywords(asdict(self.settings))}"
        return f"{note}\ndataset = forgetting.add_columns(dataset)"


@dataclass(frozen=True, kw_only=True)
class WriterSettings:
    """What wrote the candidates. A function has only a name and a prompt."""

    model: str
    prompt: str
    weights: str = ""
    max_length: int | None = None
    dtype: str | None = None
    chat: bool | None = None
    options: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GenerateSettings:
    source: str
    target: str
    threshold: float | None
    by: str
    on_unsupported: OnUnsupported
    candidates: int
    prompt: str
    max_length: int | None
    dtype: str | None
    seed: int
    chat: bool | None = None


@dataclass(frozen=True, kw_only=True)
class GenerateStep(Step):
    call: str = "augment_with_generated"
    settings: GenerateSettings
    options: dict[str, object] = field(default_factory=dict)  # the keywords for `generate`
    model: str
    weights: str  # a digest, or nothing for a function
    cut: int = 0  # the sources that were cut to fit
    mismatched: float | None = None

    def code(self) -> str:
        arguments = keywords(asdict(self.settings) | self.options)
        if not self.weights:
            return f"# the writer: {self.model!r}\ndataset = hfs.augment_with_generated(dataset, write, {arguments})"
        note = f"# the model: {self.model!r}, with weights {self.weights!r}"
        return f"{note}\ndataset = hfs.augment_with_generated(dataset, model, tokenizer, {arguments})"


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    text: list[str]
    label: str
    vectors: str | None = None
    verified: str | None = None
    verified_at_random: bool = False
    trusted: str | None = None
    missing_labels: list[str] = field(default_factory=list)
    model: str | None = None
    revision: str | None = None
    seed: int = 0

    @property
    def inputs(self) -> list[str]:
        """The columns that the check reads."""
        return [*self.text, self.label, *filter(None, [self.vectors, self.verified])]


@dataclass(frozen=True)
class Share:
    """A share, and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclass(frozen=True)
class NoiseEstimate:
    """The share of rows with a wrong label, by verdicts on so many `rows` that were drawn at random."""

    rows: int
    before: Share
    after: Share

    def __str__(self) -> str:
        return (
            f"By verdicts on {self.rows:,} rows drawn at random, {self.before} of the rows had a wrong label, "
            f"and {self.after} have one after relabelling. The intervals are of 95%."
        )


@dataclass(frozen=True, kw_only=True)
class CheckStep(Step):
    """`check_labels`.

    Attributes:
        threshold: The `label_error` from which `relabel` takes a suggestion.
        checksum: Of the columns that were read, to tell later whether the results are still theirs.
    """

    call: str = "check_labels"
    settings: CheckSettings
    threshold: float
    estimate: NoiseEstimate | None = None
    checksum: str

    def code(self) -> str:
        given = {name: value for name, value in asdict(self.settings).items() if value or name == "text"}
        return f"dataset = hfs.check_labels(dataset, {keywords(given)})"


@dataclass(frozen=True, kw_only=True)
class RelabelSettings:
    label: str
    threshold: float | None = None


@dataclass(frozen=True, kw_only=True)
class RelabelStep(Step):
    call: str = "relabel"
    settings: RelabelSettings
    estimate: NoiseEstimate | None = None

    def code(self) -> str:
        return f"dataset = hfs.relabel(dataset, {keywords(asdict(self.settings))})"


@dataclass(frozen=True, kw_only=True)
class DuplicateSettings:
    text: list[str]
    label: str | None
    threshold: float


@dataclass(frozen=True, kw_only=True)
class DuplicateStep(Step):
    """`find_duplicates` or `deduplicate`, as `call` says."""

    settings: DuplicateSettings

    def code(self) -> str:
        return f"dataset = hfs.{self.call}(dataset, {keywords(asdict(self.settings))})"


@dataclass(frozen=True, kw_only=True)
class AuditStep(Step):
    """What `audit` did besides the calls that it made: a column of its own, or with `fix` the removal of rows."""

    call: str = "audit"
    fix: bool = False

    def code(self) -> str:
        return f"# as part of hfs.audit(dataset, fix={self.fix})"


def keywords(arguments: dict[str, object]) -> str:
    """`name=value` for each argument that is set."""
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value is not None)
