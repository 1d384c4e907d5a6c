"""`report`: one HTML file that needs no network."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np
from bokeh.embed import components
from bokeh.resources import Resources
from datasets import Dataset, DatasetDict
from markupsafe import Markup

from hf_selection.comparison.result import Comparison
from hf_selection.core import processes
from hf_selection.core.arguments import column_list
from hf_selection.core.columns import train_split
from hf_selection.core.files import write_whole
from hf_selection.core.rows import require_columns
from hf_selection.publishing.charts import data_map, histogram
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.views import Views

_COMPARISON = re.compile(r"<!-- comparison -->.*<!-- /comparison -->", re.DOTALL)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hf_selection.publishing"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["number"] = "{:,}".format


@dataclass(frozen=True)
class Report:
    """A notebook shows it inline."""

    path: Path | None
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    dataset: Dataset | DatasetDict,
    path: str | Path | None = None,
    *,
    full: Dataset | DatasetDict | None = None,
    comparison: Comparison | None = None,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    pair: tuple[str, str] | None = None,
) -> Report:
    """Show what was kept, removed and regenerated, and why, as far as the columns allow. The report quotes rows.

    Args:
        dataset: The result. Of a `DatasetDict`, "train" is shown.
        path: The HTML file to write, if any.
        full: The rows before selection, best with their scores.
        comparison: The result of `compare`.
        text, label, pair: The columns with a row's text, its class, and its (source, target), where neither the recipe
            nor the usual names tell.
    """
    texts = None if text is None else column_list(text)
    require_columns(train_split(dataset).column_names, [*(texts or []), *(pair or []), *([label] if label else [])])
    facts = Manifest.of(dataset, full, comparison)

    def write() -> Report:
        page = render_report(facts, dataset, full, text=texts, label=label, pair=pair)
        if path is not None:
            write_whole(Path(path), page.encode())
        return Report(None if path is None else Path(path), page)

    return processes.on_main(write)


def render_report(
    facts: Manifest,
    dataset: Dataset | DatasetDict,
    full: Dataset | DatasetDict | None,
    *,
    text: list[str] | None = None,
    label: str | None = None,
    pair: tuple[str, str] | None = None,
    stayed: np.ndarray | None = None,
) -> str:
    before = train_split(dataset if full is None else full)
    views = Views(train_split(dataset), before, stayed, text=text, label=label, pair=pair)
    distributions, points = views.distributions(), views.data_map()
    figures = [histogram(one, number) for number, one in enumerate(distributions)]
    figures += [data_map(points)] if points else []
    script, charts = components(figures) if figures else ("", [])
    return _TEMPLATES.get_template("report.html").render(
        manifest=facts,
        views=views,
        distributions=distributions,
        points=points,
        charts=list(map(Markup, charts)),
        scripts=Markup(Resources("inline", components=["bokeh"], log_level="warn").render_js()),
        chart_script=Markup(script),
        comparison=_comparison_section(facts.compared()),
    )


def with_comparison(page: str, comparison: Comparison) -> str:
    """An earlier report, with this comparison in place of any that it had."""
    return _COMPARISON.sub(lambda _: _comparison_section(comparison), page)


def _comparison_section(comparison: Comparison | None) -> Markup:
    chart = Markup("".join(components(comparison.figure())) if comparison else "")
    return Markup(_TEMPLATES.get_template("comparison.html").render(comparison=comparison, chart=chart))
