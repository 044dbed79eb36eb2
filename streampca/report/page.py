"""The report: one HTML page with its pictures inside it, and no script."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from html import escape
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.fs.failures import explain_write_errors
from streampca.fs.outputs import OutputFile
from streampca.jobs.sample import Sample, sample
from streampca.report import figures, markup
from streampca.results.model import FittedModel

_ALPHA, _POINTS = 0.01, 5000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
        overflow-x: auto }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #eee;
         white-space: nowrap }
th:first-child, td:first-child, th:last-child, td:last-child { text-align: left }
img { margin-top: 1rem; width: 35rem; max-width: 100% }
"""


def write_report(
    fitted: FittedModel, title: str, given: Input | None, target: OutputFile, resources: Resources
) -> None:
    count = len(fitted.model.components)
    parts = [
        "<h2>Variance</h2>",
        markup.overview(fitted, 20),
        _picture("Scree plot", partial(figures.scree, fitted=fitted)),
        "<h2>Loadings</h2>",
    ]
    for component in range(1, min(count, 4) + 1):
        draw = partial(figures.loadings, fitted=fitted, component=component, top=15)
        parts.append(_picture(f"Loadings of pc{component}", draw))
    if given is not None:
        pair = (1, 2) if count > 1 else ()
        drawn = sample(fitted, given, resources, pair, _POINTS, _ALPHA)
        if pair:
            common: dict[str, Any] = {"fitted": fitted, "sample": drawn, "components": pair}
            parts.append("<h2>Scores</h2>")
            parts.append(_picture("Scores", partial(figures.scores, **common)))
            parts.append(_picture("Biplot", partial(figures.biplot, **common, top=8)))
        parts += _outliers(drawn)
    page = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>PCA: {escape(title)}</title><style>{_STYLE}</style></head>"
        f"<body><h1>PCA: {escape(title)}</h1>{''.join(parts)}</body></html>"
    )
    with explain_write_errors(target), target.create() as file:
        file.write(page.encode(errors="replace"))


def _outliers(drawn: Sample) -> list[str]:
    rows = [
        (f"{position:,}", f"{t2:.4g}", f"{q:.4g}", f"{times:.3g}×")
        for position, (*_, t2, q, flag), times in zip(
            drawn.worst.positions[:10], drawn.worst.values, drawn.worst.priority, strict=False
        )
        if flag
    ]
    return [
        "<h2>Outliers</h2>",
        markup.paragraph(
            f"The limits are {drawn.t2_limit:.4g} for T² and {drawn.q_limit:.4g} for Q. "
            f"By chance, {_ALPHA:.0%} of Gaussian rows pass each."
        ),
        _picture("T² against Q", partial(figures.outliers, sample=drawn)),
        markup.table(("row (from 0)", "T²", "Q", "of its limit"), rows) if rows else "",
    ]


def _picture(description: str, draw: Callable[[Any], Any]) -> str:
    figure, png = Figure(figsize=(6.4, 4.4), layout="constrained"), BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table shows such names
        figure.savefig(png, format="png", dpi=150)
    encoded = b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
