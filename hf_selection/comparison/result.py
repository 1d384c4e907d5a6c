"""`Comparison`: the runs of `compare`, and what they show."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from hf_selection.runtime import processes
from hf_selection.runtime.files import write_whole

if TYPE_CHECKING:
    from bokeh.plotting import figure

Control = Literal["random", "all", "steps"]
Verdict = Literal["better", "worse", "within noise"]

ALL_ROWS = "all rows"
_CONTROLS: dict[Control, str] = {"random": "random rows", "all": ALL_ROWS, "steps": "all rows, same steps"}
_SUBSET_COLOR, _CONTROL_COLOR = "#1f6feb", "#6e7781"


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval."""

    mean: float
    margin: float

    def text(self, sign: str = "") -> str:
        if not 0 < self.margin < np.inf:
            return f"{self.mean:{sign}.4g}"
        digits = int(np.clip(1 - np.floor(np.log10(self.margin)), 0, 6))  # two that count, of the margin
        return f"{self.mean:{sign}.{digits}f} ± {self.margin:.{digits}f}"


@dataclass(frozen=True)
class Run:
    """One training. `steps` is None where they could not be counted."""

    rows: int
    steps: int | None
    seconds: float
    metrics: dict[str, float]


@dataclass(frozen=True)
class Subset:
    """What a subset was compared with, and how it was chosen.

    Attributes:
        controls: The name of each control's runs.
        selection_seconds: How long choosing the rows took, if known.
        redrawn: Whether they were chosen anew for each seed.
    """

    controls: dict[Control, str]
    selection_seconds: float | None
    redrawn: bool

    @property
    def has_all_rows(self) -> bool:
        """As a relabelled set does."""
        return set(self.controls) == {"all"}


@dataclass(repr=False)
class Comparison:
    """What `compare` returns. Print it for the table and the verdicts. `report` and `push_to_hub` take it.

    Attributes:
        metric: The one that the verdicts are about.
        runs: For each training set, subsets and controls alike, its runs in the order of `seeds`.
        caveats: What is known against the rows that were evaluated on.
    """

    metric: str
    greater_is_better: bool
    seeds: list[int]
    runs: dict[str, list[Run]]
    subsets: dict[str, Subset]
    caveats: list[str] = field(default_factory=list)

    def values(self, name: str, metric: str | None = None) -> np.ndarray:
        """A training set's metric for each seed."""
        return np.array([run.metrics.get(metric or self.metric, np.nan) for run in self.runs[name]])

    def estimate(self, name: str) -> Estimate:
        return _estimate(self.values(name))

    def difference(self, name: str, control: Control = "random") -> Estimate:
        """A subset's metric minus a control's, paired by seed."""
        subset = self.subsets[name]
        ours = self.values(name)
        if subset.has_all_rows:  # each control would be the same
            control = "all"
        theirs = self.values(subset.controls[control])
        luck = 0.0
        if control == "random" and not subset.redrawn and len(ours) > 1:
            # One fixed subset has one draw's luck, which more seeds do not average away. The random control is drawn
            # anew for each seed, so its extra variance measures that luck.
            luck = max(0.0, theirs.var(ddof=1) - ours.var(ddof=1))
        return _estimate(ours - theirs, luck)

    def verdict(self, name: str, control: Control = "random") -> Verdict:
        """How a subset did against a control: "random", "all" or "steps"."""
        mean, margin = self.difference(name, control)
        if not abs(mean) > margin:
            return "within noise"
        return "better" if (mean > 0) == self.greater_is_better else "worse"

    def table(self) -> list[list[str]]:
        """The header, then a line for each training set. Columns that would be empty are left out."""
        other_metrics = [metric for metric in self.runs[ALL_ROWS][0].metrics if metric != self.metric]
        versus = [f"vs {name}" for name in _CONTROLS.values()]
        header = ["training set", "rows", "steps", "seconds", self.metric, *versus, *other_metrics]
        lines = [header, *(self._line(name, other_metrics) for name in self.runs)]
        columns = [column for column in zip(*lines) if any(column[1:])]
        return [list(line) for line in zip(*columns)]

    def _line(self, name: str, other_metrics: list[str]) -> list[str]:
        runs = self.runs[name]
        subset = self.subsets.get(name, Subset({}, None, False))
        seconds = np.mean([run.seconds for run in runs]) + (subset.selection_seconds or 0)
        steps = f"{runs[0].steps:,}" if runs[0].steps else ""
        differences = [self.difference(name, kind).text("+") if kind in subset.controls else "" for kind in _CONTROLS]
        others = [f"{self.values(name, metric).mean():.4g}" for metric in other_metrics]
        return [name, f"{runs[0].rows:,}", steps, f"{seconds:.1f}", self.estimate(name).text(), *differences, *others]

    def notes(self) -> list[str]:
        """The verdicts, then how to read the table."""
        notes = []
        for name, subset in self.subsets.items():
            verdicts = [f"{self.verdict(name, kind)} against {_CONTROLS[kind]}" for kind in subset.controls]
            notes.append(f"{name}: {'; '.join(verdicts)}.")
        if len(self.seeds) == 1:
            notes.append("One seed cannot tell a difference from noise. Run three or more.")
        else:
            notes.append(f"Means of {len(self.seeds)} seeds with 95% intervals; differences are paired by seed.")
        untimed = [name for name, subset in self.subsets.items() if subset.selection_seconds is None]
        if untimed:
            notes.append(f"The seconds leave out the selection of {', '.join(untimed)}, which was not timed.")
        if any("steps" not in subset.controls and not subset.has_all_rows for subset in self.subsets.values()):
            notes.append("All rows for the same steps was not run: that needs a training function with `max_steps`.")
        return [*notes, *self.caveats]

    def figure(self) -> "figure":
        """A Bokeh figure of each training set's runs, mean and interval."""
        from bokeh.plotting import figure

        count = len(self.runs)
        plot = figure(
            height=90 + 42 * count,
            y_range=(-0.6, count - 0.3),
            sizing_mode="stretch_width",
            tools="",
            toolbar_location=None,
        )
        plot.yaxis.visible = False
        plot.ygrid.visible = False
        for height, name in zip(reversed(range(count)), self.runs):
            mean, margin = self.estimate(name)
            margin = margin if np.isfinite(margin) else 0
            color = _SUBSET_COLOR if name in self.subsets else _CONTROL_COLOR
            plot.line([mean - margin, mean + margin], [height, height], color=color, line_width=2)
            plot.scatter(self.values(name), [height] * len(self.seeds), color=color, alpha=0.4, size=6)
            plot.scatter([mean], [height], color=color, size=10)
            plot.text(
                [mean], [height], text=[name], y_offset=-8, text_align="center", text_font_size="12px", color=color
            )
        plot.x_range.range_padding = 0.5
        return plot

    def plot(self, path: str | Path) -> None:
        """Write the figure as an HTML file that works offline."""
        from bokeh.embed import file_html
        from bokeh.resources import INLINE

        page = file_html(self.figure(), INLINE, "Comparison")
        processes.run_on_main(f"plot {path}", lambda: write_whole(Path(path), page.encode()))

    def _repr_html_(self) -> str:
        header, *lines = self.table()
        rows = [_tagged("th", header), *(_tagged("td", line) for line in lines)]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{body}</table>{_tagged('p', self.notes())}"

    def __repr__(self) -> str:
        lines = self.table()
        widths = [max(map(len, column)) for column in zip(*lines)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*table, "", *self.notes()])


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _estimate(values: np.ndarray, extra_variance: float = 0.0) -> Estimate:
    from scipy.special import stdtrit

    if len(values) < 2:
        return Estimate(float(values.mean()), np.inf)
    standard_error = np.sqrt(values.var(ddof=1) / len(values) + extra_variance)
    return Estimate(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * standard_error))
