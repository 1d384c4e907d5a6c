"""`report`: one HTML file that needs no network."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from datasets import Dataset, DatasetDict
from markupsafe import Markup

from hf_selection.comparison.result import Comparison
from hf_selection.data.arguments import column_list
from hf_selection.data.fields import require_columns
from hf_selection.data.splits import train_split
from hf_selection.publishing.accounting import Accounting
from hf_selection.publishing.columns import QuotedColumns
from hf_selection.publishing.findings import Finding, leak_findings
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.views import Views
from hf_selection.runtime import processes
from hf_selection.runtime.files import write_whole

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
        full: The rows before selection, best with their scores. They are known by their content, in any order.
        comparison: The result of `compare`.
        text, label, pair: The columns with a row's text, its class, and its (source, target), where neither the recipe
            nor the usual names tell.

    Returns:
        The page, as `html`. A notebook shows it inline.

    Raises:
        ValueError: A column that was named is missing, or the result's rows cannot be found in `full`.
    """
    train = train_split(dataset)
    columns = QuotedColumns(None if text is None else column_list(text), label, pair)
    require_columns(train.data.schema, [*(columns.text or []), *(pair or []), *([label] if label else [])])

    def write() -> str:
        accounting = None if full is None else Accounting.of(dataset, full)
        manifest = Manifest.of(dataset, accounting, comparison, columns)
        page = render_report(manifest, train, accounting, columns, leak_findings(manifest.leaked))
        if path is not None:
            write_whole(Path(path), page.encode())
        return page

    return Report(None if path is None else Path(path), processes.on_main(f"report {path}", write, str))


def render_report(
    manifest: Manifest,
    train: Dataset,
    accounting: Accounting | None,
    columns: QuotedColumns | None = None,
    findings: Sequence[Finding] = (),
) -> str:
    views = Views(train, accounting, columns or QuotedColumns())
    points = views.data_map()
    scripts = data_map = Markup()
    if points:
        from hf_selection.publishing import charts

        scripts = charts.bokeh_script()
        data_map = charts.embedded(charts.data_map(points))
    return _TEMPLATES.get_template("report.html").render(
        manifest=manifest,
        views=views,
        findings=findings,
        checked=views.checked_labels(),
        distributions=views.distributions(),
        points=points,
        data_map=data_map,
        scripts=scripts,
        comparison=_comparison_section(manifest.comparison, has_bokeh=bool(points)),
    )


def with_comparison(page: str, comparison: Comparison) -> str:
    """An earlier report, with this comparison in place of any that it had."""
    head = page.partition("</head>")[0]
    return _COMPARISON.sub(lambda _: _comparison_section(comparison, has_bokeh="<script" in head), page)


def _comparison_section(comparison: Comparison | None, *, has_bokeh: bool) -> Markup:
    chart = Markup()
    if comparison:
        from hf_selection.publishing import charts

        chart = charts.embedded(comparison.figure())
        if not has_bokeh:
            chart = charts.bokeh_script() + chart
    return Markup(_TEMPLATES.get_template("comparison.html").render(comparison=comparison, chart=chart))
