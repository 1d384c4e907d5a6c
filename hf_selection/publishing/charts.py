"""The report's Bokeh figures."""

from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource, HoverTool, Span
from bokeh.plotting import figure
from bokeh.transform import factor_cmap

from hf_selection.publishing.views import Distribution

_COLORS = {"kept": "#1f6feb", "removed": "#d1242f", "regenerated": "#1a7f37", "not known": "#6e7781"}


def histogram(scores: Distribution, number: int) -> Any:
    step = 1 if len(scores.cuts) < 30 else 4
    cuts, at_least = np.array(scores.cuts[::step]), np.array(scores.at_least[::step])
    ends = np.append(cuts[1:], cuts[-1] + (np.diff(cuts).max() if len(cuts) > 1 else 1))
    plot = figure(height=170, sizing_mode="stretch_width", tools="", toolbar_location=None, y_axis_label="rows")
    plot.quad(cuts, ends, top=-np.diff(at_least, append=0), bottom=0, color=_COLORS["kept"], line_color="white")
    style = {"dimension": "height", "line_color": _COLORS["removed"], "line_width": 2}
    plot.add_layout(Span(name=f"cut-{number}", location=scores.cuts[scores.start], **style))
    plot.y_range.start, plot.xgrid.visible = 0, False
    return plot


def data_map(points: dict[str, Any]) -> Any:
    # Bokeh escapes the fields that a tooltip shows.
    hover = HoverTool(tooltips='<div style="max-width:26em"><b>@label</b> (@fate) @text</div>')
    plot = figure(name="data-map", height=420, sizing_mode="stretch_width", tools=[hover, "box_zoom", "reset"])
    plot.xaxis.axis_label, plot.yaxis.axis_label = axes = "variability", "confidence"
    color = factor_cmap("fate", list(_COLORS.values()), list(_COLORS))
    plot.scatter(*axes, source=ColumnDataSource(points), color=color, alpha=0.55, size=6, legend_field="fate")
    plot.toolbar.logo, plot.legend.location = None, "bottom_right"
    return plot
