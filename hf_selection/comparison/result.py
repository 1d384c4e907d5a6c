"""`Comparison`: the runs of `compare`, and what they show."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_selection.core import processes
from hf_selection.core.files import write_whole

ALL_ROWS = "all rows"
_CONTROLS = {"random": "random rows", "all": ALL_ROWS, "steps": "all rows, same steps"}


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval."""

    mean: float
    margin: float

    def text(self, sign: str = "") -> str:
        if not 0 < self.margin < np.inf:
            return f"{self.mean:{sign}.4g}"
        digits = int(np.clip(1 - np.floor(np.log10(self.margin)), 0, 6))  # two that count, of the margin
        return f"{self.mean:{sign}.{digits}f} ± {self.margin:.{digits}f}"


@dataclass
class Comparison:
    """Print it for the table and the verdicts. `report` and `push_to_hub` take it as `comparison`.

    Attributes:
        runs: For each training set, its runs in order of seed: `rows`, `steps`, `seconds` and `metrics`.
        subsets: For each subset: its `controls`, by kind; its `selection_seconds`, if known; and whether it was
            `redrawn` for each seed.
    """

    metric: str
    greater_is_better: bool
    seeds: list[int]
    runs: dict[str, list[dict[str, Any]]]
    subsets: dict[str, dict[str, Any]]

    def values(self, name: str, metric: str | None = None) -> np.ndarray:
        return np.array([run["metrics"].get(metric or self.metric, np.nan) for run in self.runs[name]])

    def estimate(self, name: str) -> Estimate:
        return _estimate(self.values(name))

    def difference(self, name: str, control: str = "random") -> Estimate:
        """A subset's metric minus a control's ("random", "all" or "steps"), paired by seed."""
        ours, theirs = self.values(name), self.values(self.subsets[name]["controls"][control])
        luck = 0.0
        if control == "random" and not self.subsets[name]["redrawn"] and len(ours) > 1:
            # One fixed subset has one draw's luck, which more seeds do not average away. The random control is drawn
            # anew for each seed, so its extra variance measures that luck.
            luck = max(0.0, theirs.var(ddof=1) - ours.var(ddof=1))
        return _estimate(ours - theirs, luck)

    def verdict(self, name: str, control: str = "random") -> str:
        """One of "better", "worse" and "within noise"."""
        mean, margin = self.difference(name, control)
        if not abs(mean) > margin:
            return "within noise"
        return "better" if (mean > 0) == self.greater_is_better else "worse"

    def table(self) -> list[list[str]]:
        """The header, then a line for each training set."""
        others = [metric for metric in self.runs[ALL_ROWS][0]["metrics"] if metric != self.metric]
        versus = [f"vs {name}" for name in _CONTROLS.values()]
        lines = [["training set", "rows", "steps", "seconds", self.metric, *versus, *others]]
        for name, runs in self.runs.items():
            subset = self.subsets.get(name, {"controls": {}, "selection_seconds": None})
            seconds = np.mean([run["seconds"] for run in runs]) + (subset["selection_seconds"] or 0)
            steps = f"{runs[0]['steps']:,}" if runs[0]["steps"] else ""
            line = [name, f"{runs[0]['rows']:,}", steps, f"{seconds:.1f}", self.estimate(name).text()]
            line += [self.difference(name, kind).text("+") if kind in subset["controls"] else "" for kind in _CONTROLS]
            lines.append(line + [f"{self.values(name, metric).mean():.4g}" for metric in others])
        columns = [column for column in zip(*lines) if any(column[1:])]
        return list(map(list, zip(*columns)))

    def notes(self) -> list[str]:
        """The verdicts, then how to read the table."""
        notes = []
        for name, subset in self.subsets.items():
            verdicts = [f"{self.verdict(name, kind)} against {_CONTROLS[kind]}" for kind in subset["controls"]]
            notes.append(f"{name}: {'; '.join(verdicts)}.")
        notes.append(f"Means of {len(self.seeds)} seeds with 95% intervals; differences are paired by seed.")
        if len(self.seeds) == 1:
            notes[-1] = "One seed cannot tell a difference from noise. Run three or more."
        if untimed := [name for name, subset in self.subsets.items() if subset["selection_seconds"] is None]:
            notes.append(f"The seconds leave out the selection of {', '.join(untimed)}, which was not timed.")
        if any("steps" not in subset["controls"] for subset in self.subsets.values()):
            notes.append("All rows for the same steps was not run: that needs a training function with `max_steps`.")
        return notes

    def figure(self) -> Any:
        """A Bokeh figure of each training set's runs, mean and interval."""
        from bokeh.plotting import figure

        places = list(range(len(self.runs)))[::-1]
        plot = figure(
            height=90 + 42 * len(places),
            y_range=(-0.6, len(places) - 0.3),
            sizing_mode="stretch_width",
            tools="",
            toolbar_location=None,
        )
        plot.yaxis.visible = plot.ygrid.visible = False
        for place, name in zip(places, self.runs):
            mean, margin = self.estimate(name)
            color, margin = "#1f6feb" if name in self.subsets else "#6e7781", margin if np.isfinite(margin) else 0
            plot.line([mean - margin, mean + margin], [place, place], color=color, line_width=2)
            plot.scatter(self.values(name), [place] * len(self.seeds), color=color, alpha=0.4, size=6)
            plot.scatter([mean], [place], color=color, size=10)
            plot.text(
                [mean], [place], text=[name], y_offset=-8, text_align="center", text_font_size="12px", color=color
            )
        plot.x_range.range_padding = 0.5
        return plot

    def plot(self, path: str | Path) -> None:
        """Write the figure as an HTML file that works offline."""
        from bokeh.embed import file_html
        from bokeh.resources import INLINE

        page = file_html(self.figure(), INLINE, "Comparison")
        processes.on_main(lambda: write_whole(Path(path), page.encode()))

    def _repr_html_(self) -> str:
        header, *lines = self.table()
        rows = [_tagged("th", header), *(_tagged("td", line) for line in lines)]
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{_tagged('p', self.notes())}"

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
    error = np.sqrt(values.var(ddof=1) / len(values) + extra_variance)
    return Estimate(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error))
