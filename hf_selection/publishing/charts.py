"""The report's Bokeh figures."""

from collections.abc import Mapping

import numpy as np
from bokeh.models import ColumnDataSource, HoverTool, Span
from bokeh.plotting import figure
from bokeh.transform import factor_cmap

from hf_selection.publishing.views import Distribution

_COLORS = {"kept": "#1f6feb", "removed": "#d1242f", "regenerated": "#1a7f37", "moved": "#6e7781"}


def histogram(scores: Distribution, number: int) -> figure:
    cuts_a_bar = 1 if len(scores.cuts) < 30 else 4
    starts = np.array(scores.cuts[::cuts_a_bar])
    last_width = np.diff(starts).max() if len(starts) > 1 else 1
    ends = np.append(starts[1:], starts[-1] + last_width)
    heights = -np.diff(scores.at_least[::cuts_a_bar], append=0)
    plot = figure(height=170, sizing_mode="stretch_width", tools="", toolbar_location=None, y_axis_label="rows")
    plot.quad(starts, ends, top=heights, bottom=0, color=_COLORS["kept"], line_color="white")
    cut = Span(
        name=f"cut-{number}",
        location=scores.cuts[scores.start],
        dimension="height",
        line_color=_COLORS["removed"],
        line_width=2,
    )
    plot.add_layout(cut)
    plot.y_range.start = 0
    plot.xgrid.visible = False
    return plot


def data_map(points: Mapping[str, object]) -> figure:
    # Bokeh escapes the fields that a tooltip shows.
    hover = HoverTool(tooltips='<div style="max-width:26em"><b>@label</b> (@fate) @text</div>')
    plot = figure(name="data-map", height=420, sizing_mode="stretch_width", tools=[hover, "box_zoom", "reset"])
    plot.xaxis.axis_label = "variability"
    plot.yaxis.axis_label = "confidence"
    color = factor_cmap("fate", list(_COLORS.values()), list(_COLORS))
    source = ColumnDataSource(points)
    plot.scatter("variability", "confidence", source=source, color=color, alpha=0.55, size=6, legend_field="fate")
    plot.toolbar.logo = None
    plot.legend.location = "bottom_right"
    return plot
