"""The report: one HTML page with its pictures inside it, and no script."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from html import escape
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.data.options import Input
from streampca.engine.resources import Resources
from streampca.fs.outputs import OutputFile
from streampca.jobs.project import scoring
from streampca.jobs.sample import Sample, sample
from streampca.report import figures, markup
from streampca.results.model import FittedModel

# How much of each thing the page shows, so that it can be read in a minute.
_COMPONENTS_LISTED = 20
_COMPONENTS_DRAWN = 4
_LOADINGS_DRAWN = 15
_ARROWS_DRAWN = 8
_OUTLIERS_LISTED = 10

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
    fitted: FittedModel,
    given: Input | None,
    *,
    title: str,
    color: str | None = None,
    output: OutputFile,
    resources: Resources,
) -> None:
    """Write the page about a model, with the scores and outliers of `given` if there is any."""
    sections = _model_sections(fitted)
    if given is not None:
        row_map = scoring(fitted, given, DEFAULT_ALPHA)
        # Only the opened source knows all its files, such as those behind a virtual dataset.
        output = output.clear_of(row_map.source.provenance.locations)
        drawn = sample(row_map, [*fitted.score_names[:2], *figures.OUTLIER_FIELDS], resources)
        if len(fitted.score_names) > 1:
            sections += _score_section(fitted, drawn)
        sections += _outlier_section(drawn)
    page = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>PCA: {escape(title)}</title><style>{_STYLE}</style></head>"
        f"<body><h1>PCA: {escape(title)}</h1>{''.join(sections)}</body></html>"
    )
    with output.create() as file:
        file.write(page.encode(errors="replace"))


def _model_sections(fitted: FittedModel) -> list[str]:
    html = [
        "<h2>Variance</h2>",
        markup.overview(fitted, _COMPONENTS_LISTED),
        _picture("Scree plot", partial(figures.scree, fitted=fitted)),
        "<h2>Loadings</h2>",
    ]
    for component in range(1, min(len(fitted.score_names), _COMPONENTS_DRAWN) + 1):
        draw = partial(figures.loadings, fitted=fitted, component=component, top=_LOADINGS_DRAWN)
        html.append(_picture(f"Loadings of pc{component}", draw))
    return html


def _score_section(fitted: FittedModel, drawn: Sample) -> list[str]:
    common: dict[str, Any] = {"fitted": fitted, "sample": drawn, "components": (1, 2)}
    return [
        "<h2>Scores</h2>",
        _picture("Scores", partial(figures.scores, **common)),
        _picture("Biplot", partial(figures.biplot, **common, top=_ARROWS_DRAWN)),
    ]


def _outlier_section(drawn: Sample) -> list[str]:
    t2_limit, q_limit, worst = drawn.fields["t2"].limit, drawn.fields["q"].limit, drawn.worst
    html = [
        "<h2>Outliers</h2>",
        markup.paragraph(
            f"The limits are {t2_limit:.4g} for T² and {q_limit:.4g} for Q. "
            f"By chance, {DEFAULT_ALPHA:.0%} of Gaussian rows pass each."
        ),
        _picture("T² against Q", partial(figures.outliers, sample=drawn)),
    ]
    rows = [
        (
            f"{worst.positions[index]:,}",
            f"{worst['t2'][index]:.4g}",
            f"{worst['q'][index]:.4g}",
            f"{worst.priority[index]:.3g}×",
        )
        for index in range(min(len(worst), _OUTLIERS_LISTED))
        if worst["outlier"][index]
    ]
    if rows:
        html.append(markup.table(("row (from 0)", "T²", "Q", "of its limit"), rows))
    return html


def _picture(description: str, draw: Callable[[Any], Any]) -> str:
    """Draw on new axes, and return the picture as an image that holds its own bytes."""
    figure, png = Figure(figsize=(6.4, 4.4), layout="constrained"), BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table shows such names
        figure.savefig(png, format="png", dpi=150)
    encoded = b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
