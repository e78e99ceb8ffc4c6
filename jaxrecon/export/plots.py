"""Plotly figures, for notebooks and reports."""

import html
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from jaxrecon.export.pictures import part_colours
from jaxrecon.export.pieces import Piece

_MOST_POINTS = 1000


def _plain(text: str) -> str:
    """Plotly reads tags in any text."""
    return html.escape(text, quote=False)


def viewer(pieces: Mapping[str, Piece], part_names: Sequence[str]) -> go.Figure:
    """A 3D view in the colours of the picture sheets. A click on a name in the legend hides that part."""
    figure, palette = go.Figure(), dict(zip(part_names, part_colours(len(part_names)), strict=True))
    for name, piece in pieces.items():
        (x, y, z), (i, j, k) = np.float32(piece.vertices).T, np.int32(piece.faces).T  # type: ignore[misc]
        colour = "rgb({}, {}, {})".format(*(255 * palette[name]).astype(int))
        look = {"color": colour, "lighting": {"ambient": 0.6, "diffuse": 0.6}, "showlegend": True, "hoverinfo": "name"}
        figure.add_mesh3d(x=x, y=-z, z=y, i=i, j=j, k=k, name=_plain(name), **look)  # Plotly's up axis is z.
    axes = {f"{axis}axis": {"visible": False} for axis in "xyz"}
    scene = {"aspectmode": "data", "camera": {"eye": {"x": 1.7, "y": 1.7, "z": 1.0}}, **axes}
    layout = {"height": 420, "margin": dict.fromkeys("lrtb", 0), "legend": {"x": 0, "y": 0.9}, "template": "none"}
    return figure.update_layout(scene=scene, **layout)


def curves(title: str, series: Mapping[str, Mapping[int, float]]) -> go.Figure:
    """A line for each name, through its values by step."""
    figure = go.Figure()
    for name, values in series.items():
        points = list(values.items())[:: -(-len(values) // _MOST_POINTS)]
        steps, heights = zip(*points, strict=True)
        figure.add_scatter(x=steps, y=heights, name=_plain(name), showlegend=True)
    margin = {"l": 50, "r": 10, "t": 40, "b": 30}
    layout = {"height": 300, "margin": margin, "legend": {"orientation": "h"}, "template": "none"}
    return figure.update_layout(title=_plain(title), **layout)
