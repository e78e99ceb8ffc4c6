"""The report as one HTML page, which loads nothing."""

import base64
import importlib.resources
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import plotly.graph_objects as go
import plotly.offline
from PIL import Image

from jaxrecon.export.pictures import to_gif
from jaxrecon.export.plots import curves

_CURVES = {"Loss": "/total", "Validation IoU": "validation", "Seconds a step": "seconds_per_step"}
_USAGE = {"Share of pictures by camera": "pose_usage/", "Share by part": "part_usage/"}


class RunReport(NamedTuple):
    """All that the page shows of one run."""

    name: str
    about: str
    lines: Sequence[Mapping[str, float]]  # Of `metrics.jsonl`.
    scores: Mapping[str, Any]
    constant: Mapping[str, Any]
    cases: Mapping[str, Image.Image]  # By caption.
    turntables: Sequence[Sequence[Image.Image]]
    viewer: go.Figure

    def series(self, prefix: str = "", suffix: str = "") -> dict[str, dict[int, float]]:
        """The logged figures with such a name, by the rest of their name and by step."""
        names = dict.fromkeys(x for line in self.lines for x in line if x.startswith(prefix) and x.endswith(suffix))
        return {
            name.removeprefix(prefix).removesuffix(suffix): {int(x["step"]): x[name] for x in self.lines if name in x}
            for name in names
        }


def report_page(runs: Sequence[RunReport]) -> str:
    """With the runs side by side."""
    shared = [
        curves(title, {f"{run.name} {x}": values for run in runs for x, values in run.series(suffix=suffix).items()})
        for title, suffix in _CURVES.items()
    ]
    usage = [[curves(title, run.series(prefix)) for title, prefix in _USAGE.items()] for run in runs]
    keys = dict.fromkeys(key for run in runs for key, value in run.scores.items() if isinstance(value, float))
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"png": _png, "gif": lambda frames: _address("gif", to_gif(frames)), "plot": _plot}
    template = pages.from_string(importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.render(runs=runs, curves=shared, usage=usage, keys=keys, plotly=plotly.offline.get_plotlyjs())


def _plot(figure: go.Figure) -> str:
    return (
        figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False}) if figure.data else ""
    )


def _png(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "png")
    return _address("png", content.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
