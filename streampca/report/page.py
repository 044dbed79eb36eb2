"""The report: one HTML page with its pictures inside it, and no script."""

import warnings
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure

from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.data.options import Input
from streampca.data.schema import Schema
from streampca.engine.resources import Resources
from streampca.fs.outputs import OutputFile
from streampca.report import components, markup, rows
from streampca.report.components import Picture
from streampca.report.features import named_features, on_grids
from streampca.report.survey import Finding, Survey, Surveyor, as_text
from streampca.results.model import FittedModel

# How much of each thing the page shows, so that it can be read in a minute.
_COMPONENTS_LISTED = 12
_COMPONENTS_DRAWN = 6
_COMPONENTS_SCORED = 4
_IMAGES_DRAWN = 3
_LOADINGS_DRAWN = 15
_ARROWS_DRAWN = 8
# A feature with no name is blamed by its position only if it stands out with this share.
_LEAST_SHARE_UNNAMED = 0.15
_SERIES_SIZE = (5.6, 2.8)  # inches
_DOTS_PER_INCH = 170  # sharp on a screen of double density

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 120rem;
       margin: 1.5rem auto; padding: 0 max(.75rem, 2vw); overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #eee; white-space: nowrap }
@media (max-width: 40rem) { table { font-size: 12px } th, td { padding: .2rem .3rem } }
@media (min-width: 40rem) { td:last-child { white-space: normal; overflow-wrap: normal } }
img { width: 100%; height: auto; max-width: 42rem }
.pictures, .beside { display: grid; gap: 1rem 1.5rem; align-items: start }
.pictures { margin-bottom: 1rem }
.pictures { grid-template-columns: repeat(auto-fit, minmax(min(100%, 25rem), 1fr)) }
.beside > * { min-width: 0 }
@media (min-width: 60rem) { .beside { grid-template-columns: minmax(24rem, 2fr) 3fr } }
"""


def write_report(
    fitted: FittedModel,
    given: Input | None,
    *,
    title: str,
    color: str | None,
    output: OutputFile,
    resources: Resources,
) -> None:
    """Write the page about a model, with the scores and outliers of `given` if there is any."""
    survey = None
    if given is not None:
        surveyor = Surveyor.open(fitted, given, color=color, alpha=DEFAULT_ALPHA)
        # Only the opened source knows all its files, such as those behind a virtual dataset.
        output = output.clear_of(surveyor.row_map.source.provenance.locations)
        survey = surveyor.read(_first(fitted, _COMPONENTS_SCORED), resources, images=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names
        sections = [markup.facts(fitted), _variance_section(fitted), _loadings_section(fitted)]
        if survey:
            sections += [_score_section(fitted, survey), _outlier_section(fitted, survey)]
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


def _first(fitted: FittedModel, most: int) -> range:
    """Return the numbers of the first few components."""
    return range(1, min(len(fitted.score_names), most) + 1)


def _variance_section(fitted: FittedModel) -> str:
    scree = _image("Scree plot", Picture(draw=partial(components.scree, fitted=fitted)))
    return "<h2>Variance</h2>" + _beside(scree, markup.variances(fitted, _COMPONENTS_LISTED))


def _loadings_section(fitted: FittedModel) -> str:
    """Return maps or bars, or nothing where the features have neither places nor names."""
    named, is_gridded = named_features(fitted.schema), _is_gridded(fitted.schema)
    if not (is_gridded or len(named)):
        return ""
    # Weights would show the weighting and the scaling of the cells as much as the data.
    kind = "regression" if is_gridded else "weight"
    pictures = {
        f"Loadings of pc{number}": components.loadings(
            fitted, number, kind=kind, top=_LOADINGS_DRAWN, among=named
        )
        for number in _first(fitted, _COMPONENTS_DRAWN)
    }
    remark = "The change in the data that goes with one standard deviation of each score."
    return "<h2>Loadings</h2>" + (markup.paragraph(remark) if is_gridded else "") + _grid(pictures)


def _score_section(fitted: FittedModel, survey: Survey) -> str:
    """Return pairs of scores as points, and single ones along the rows' time or as an image."""
    numbers, singles, pairs = _first(fitted, _COMPONENTS_SCORED), {}, {}
    axis = rows.row_axis(survey)
    has_series = axis is not None and (axis[1].dtype.kind == "M" or bool(survey.dims))
    for layer, number in enumerate(numbers):
        if "image" in survey.sample.planes:
            if layer < _IMAGES_DRAWN:
                draw = partial(
                    rows.image, fitted=fitted, survey=survey, component=number, layer=layer
                )
                singles[f"Scores on pc{number}"] = Picture(draw=draw)
        elif (has_series and layer < _IMAGES_DRAWN) or len(numbers) == 1:
            draw = partial(rows.series, fitted=fitted, survey=survey, component=number)
            singles[f"Scores on pc{number}"] = Picture(draw=draw, size=_SERIES_SIZE)
    if len(numbers) > 1:
        scores = partial(rows.scores, fitted=fitted, survey=survey)
        pairs["Scores on pc1 and pc2"] = Picture(draw=partial(scores, components=(1, 2)))
        if len(named_features(fitted.schema)) and not _is_gridded(fitted.schema):
            biplot = partial(rows.biplot, fitted=fitted, survey=survey, top=_ARROWS_DRAWN)
            pairs["Biplot"] = Picture(draw=partial(biplot, components=(1, 2)))
        if len(numbers) > 2:
            name = "Scores on pc{} and pc{}".format(*numbers[-2:])
            pairs[name] = Picture(draw=partial(scores, components=numbers[-2:]))
    return "<h2>Scores</h2>" + _grid(singles) + _grid(pairs)


def _outlier_section(fitted: FittedModel, survey: Survey) -> str:
    fields = survey.sample.fields
    limits = markup.paragraph(
        f"The limits are {fields['t2'].limit:.4g} for T² and {fields['q'].limit:.4g} for Q. "
        f"By chance, {DEFAULT_ALPHA:.0%} of Gaussian rows pass each."
    )
    picture = _image("T² against Q", Picture(draw=partial(rows.outliers, survey=survey)))
    return "<h2>Outliers</h2>" + _beside(picture, limits + _outlier_table(fitted.schema, survey))


def _outlier_table(schema: Schema, survey: Survey) -> str:
    """Return the rows that are furthest past a limit: which they are, how far, and why."""
    worst = rows.flagged_rows(survey.sample)
    if not len(worst):
        return markup.paragraph("No row is past a limit.")
    findings: Sequence[Finding] = worst["finding"].tolist()
    columns = [(name, as_text(worst.labels[name])) for name in survey.ids]
    if survey.positions_locate and not (survey.own or survey.dims):
        columns.append(("row (from 0)", [f"{position:,}" for position in worst.positions]))
    elif not columns:
        columns.append(("place", [finding.place for finding in findings]))
    numbers = {
        "T²": [f"{value:.4g}" for value in worst["t2"]],
        "Q": [f"{value:.4g}" for value in worst["q"]],
        "of its limit": [f"{ratio:.3g}×" for ratio in worst.priority],
    }
    numeric = range(len(columns), len(columns) + len(numbers))
    columns += numbers.items()
    blamed = [_blame(schema, finding) for finding in findings]
    if any(blamed):
        columns.append(("features to blame", blamed))
    header, cells = zip(*columns, strict=True)
    return markup.table(header, zip(*cells, strict=True), numeric=numeric)


def _blame(schema: Schema, finding: Finding) -> str:
    """Word the features with the largest shares of a row's statistic, of those that say much."""
    named, has_places = named_features(schema), _is_gridded(schema)
    shares = [
        f"{schema.label(feature)} ({share:.0%})"
        for feature, share in finding.shares.items()
        if has_places or feature in named or (not schema.names and share >= _LEAST_SHARE_UNNAMED)
        if share >= 0.005  # or it would be shown as 0%
    ]
    statistic = "T²" if finding.statistic == "t2" else "Q"
    return f"{statistic}: {'; '.join(shares)}" if shares else ""


def _is_gridded(schema: Schema) -> bool:
    """Tell whether loadings can be drawn as maps or lines."""
    return bool(on_grids(schema, np.zeros(schema.width)))


def _beside(image: str, html: str) -> str:
    return f'<div class="beside"><div>{image}</div><div>{html}</div></div>'


def _grid(pictures: Mapping[str, Picture]) -> str:
    """Return pictures, by their descriptions, side by side as far as the page's width allows."""
    images = "".join(_image(*each) for each in pictures.items())
    return f'<div class="pictures">{images}</div>' if images else ""


def _image(description: str, picture: Picture) -> str:
    """Draw on new axes, and return an image that holds its own bytes."""
    figure, png = Figure(picture.size, _DOTS_PER_INCH, layout="constrained"), BytesIO()
    ax = picture.draw(figure.subplots())
    if (legend := ax.get_legend()) and (box := legend.get_window_extent()).y1 < ax.bbox.y0:
        figure.set_figheight(picture.size[1] + box.height / figure.dpi)  # it lies below
    figure.savefig(png, format="png", dpi="figure", bbox_inches="tight", pad_inches=0.05)
    encoded = b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
