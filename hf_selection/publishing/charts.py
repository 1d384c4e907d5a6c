"""The report's Bokeh figures. Bokeh is slow to import and large, so a report without one does without it."""

from collections.abc import Mapping

from bokeh.embed import components
from bokeh.models import ColumnDataSource, HoverTool
from bokeh.plotting import figure
from bokeh.resources import Resources
from bokeh.transform import factor_cmap
from markupsafe import Markup

_COLORS = {"kept": "#1f6feb", "removed": "#d1242f", "regenerated": "#1a7f37", "moved": "#6e7781"}


def bokeh_script() -> Markup:
    """The library itself, which a page with a figure holds once."""
    return Markup(Resources("inline", components=["bokeh"], log_level="warn").render_js())


def embedded(plot: figure) -> Markup:
    return Markup("".join(components(plot)))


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
