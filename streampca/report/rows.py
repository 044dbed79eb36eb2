"""Pictures of rows: their scores, as points, a series or an image, and how unusual they are."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import NullLocator

from streampca.core.tiles import Array
from streampca.jobs.sample import Rows, Sample
from streampca.report import style
from streampca.report.colours import coloured_points, parsed, points
from streampca.report.features import is_easting, named_features
from streampca.report.naming import Namer
from streampca.report.survey import Survey, is_number, unit_of
from streampca.results.model import FittedModel

OUTLIERS_NAMED = 10  # in the picture and in the report's table
_MOST_NAMED_POINTS = 60  # more names than this hide the points
_ARROW_DEVIATIONS = 2.0  # the longest arrow reaches the edge of the cloud of scores
_ROOM_FOR_NAMES = 0.1  # the margin around points that are named, as a share of their range
_IMAGE_PERCENTILE = 99  # colours end here, or a few pixels would leave the rest pale
_FAR_OUT = 5  # with rows at so many times a limit, the axis turns logarithmic beyond it
_MOST_TICKS = 5  # more would touch
_BACKING = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.5}  # of a name
_DENSITY = LinearSegmentedColormap.from_list("density", [style.LIGHT_BLUE, style.BLUE, "#0b2545"])


def scores(ax: Any, fitted: FittedModel, survey: Survey, components: Sequence[int]) -> Any:
    """Draw the sampled rows' scores on two components, with their names if they are few."""
    places = _draw_scores(ax, fitted, survey, components)
    if names := _few_names(survey):
        Namer(ax, places).write(names, places, fontsize="x-small", color=style.GREY)
    return ax


def biplot(
    ax: Any, fitted: FittedModel, survey: Survey, components: Sequence[int], *, top: int
) -> Any:
    """Draw the scores, and as arrows the features' covariances with them, stretched to fit."""
    places = _draw_scores(ax, fitted, survey, components)
    model, chosen = fitted.model, np.array(components) - 1
    deviations = np.sqrt(model.explained_variance[chosen])
    arrows = model.components[chosen].T * deviations
    candidates = named_features(fitted.schema)
    if not len(candidates):
        candidates = np.arange(len(arrows))
    shown = candidates[np.argsort(-np.hypot(*arrows[candidates].T), kind="stable")[:top]]
    # One factor for both axes, so that an arrow's direction is true of the standardised scores.
    stretch = _ARROW_DEVIATIONS / (np.abs(arrows[shown]).max(initial=0) or 1.0)
    tips = arrows[shown] * stretch * (1.0 if fitted.options.whiten else deviations)
    ax.update_datalim(np.vstack([1.45 * tips, [[0, 0]]]))  # with room for the names
    ax.autoscale_view()
    for tip in tips:
        ax.annotate(
            "", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": style.BLACK, "shrinkB": 0}
        )
    names = _few_names(survey)
    shafts = (np.linspace(0, 1, 30)[:, None, None] * tips).reshape(-1, 2)
    namer = Namer(ax, np.vstack([shafts, places]) if names else shafts)
    namer.write(
        [fitted.schema.label(feature) for feature in shown],
        tips,
        outwards=True,
        fontsize="small",
        fontweight="bold",
        color=style.BLACK,
        bbox=_BACKING,
    )
    if names:
        namer.write(names, places, fontsize="x-small", color=style.GREY)
    return ax


def row_axis(survey: Survey) -> tuple[str, Array] | None:
    """Return the name and values of the label along which the rows run, if they have one."""
    import pyarrow as pa

    if len(survey.naming) != 1 or survey.naming[0] not in survey.own:
        return None
    (name,) = survey.naming
    labels = parsed(survey.sample.even.labels[name])
    if pa.types.is_timestamp(labels.type) or pa.types.is_date(labels.type):
        return name, np.asarray(labels.cast(pa.timestamp("us"), safe=False))
    if is_number(labels.type):
        return name, np.asarray(labels.cast(pa.float64(), safe=False))
    return None


def series(ax: Any, fitted: FittedModel, survey: Survey, component: int) -> Any:
    """Draw one component's scores along the rows' own label, or else along their positions."""
    drawn = survey.sample
    name, x = row_axis(survey) or ("row", drawn.even.positions)
    y = drawn.even[fitted.score_names[component - 1]]
    # A line through a sample, or through rows that share a time, would show swings that are none.
    has_line = len(y) == drawn.scored == len(np.unique(x))
    if has_line:
        order = np.argsort(x)
        ax.plot(x[order], y[order], color=style.BLUE, linewidth=1.2, zorder=0.5)
    colours = None if survey.colour_name == name else survey.colours  # the axis shows as much
    if colours is not None or not has_line:
        coloured_points(ax, x, y, colours, survey.colour_name)
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.axhline(0, color=style.PALE, linewidth=0.8, zorder=0)
    style.label_axes(ax, style.short(name), style.component_label(fitted, component))
    style.caption(ax, _rows_shown(drawn))
    return ax


def image(ax: Any, fitted: FittedModel, survey: Survey, component: int, *, layer: int) -> Any:
    """Draw a raster's scores on one component, which is the given one of those that were read."""
    bins, (y_name, x_name) = survey.sample.planes["image"], survey.dims
    pixels, scored, sums = bins.sums[0], bins.sums[1], bins.sums[2 + layer]
    means = np.divide(sums, scored, out=np.full_like(sums, np.nan), where=scored > 0)
    # In a small raster, most cells lie between the pixels.
    rows, columns = pixels.any(axis=1), pixels.any(axis=0)
    x, y = ((axis.edges[1:] + axis.edges[:-1]) / 2 for axis in (bins.x, bins.y))
    x, y, means = x[columns], y[rows], means[rows][:, columns]
    if is_easting(y_name):
        x, y, x_name, y_name, means = y, x, y_name, x_name, means.T
    style.label_axes(ax, style.short(x_name), style.short(y_name))
    scale = style.diverging(ax, np.nanpercentile(np.abs(means), _IMAGE_PERCENTILE))
    ax.locator_params(axis="x", nbins=4)  # eastings in metres are long
    mesh = ax.pcolormesh(x, y, means, shading="nearest", rasterized=True, **scale)
    if y_name not in survey.own:  # the lines of an image are counted from its top
        ax.invert_yaxis()
    ax.set_aspect("equal" if is_easting(x_name) else "auto")
    style.colour_bar(ax, mesh, "score" if pixels.max() == 1 else "mean score")
    ax.set_title(style.component_label(fitted, component), loc="left", fontsize="medium")
    return ax


def outliers(ax: Any, survey: Survey) -> Any:
    """Draw T² against Q for every row: as points, or where they are too many as counts.

    A sample with the worst rows laid over it would show a gap between the two that is not there.
    """
    drawn, worst = survey.sample, flagged_rows(survey.sample)
    even, limits = drawn.even, [drawn.fields[name].limit for name in ("t2", "q")]
    has_all = len(even) == drawn.scored
    # Components that leave no variance make every Q zero, and points are then spread by their row.
    has_q = bool(even["q"].any() or worst["q"].any())
    by_row = has_all and not has_q
    places, worst_places = (
        np.column_stack([rows["t2"], rows.positions if by_row else rows["q"]])
        for rows in (even, worst)
    )
    if has_all:
        points(ax, *places[even["outlier"] == 0].T, color=style.BLUE)
        points(ax, *places[even["outlier"] > 0].T, color=style.ORANGE)
    else:
        _draw_counts(ax, drawn, limits)
        points(ax, *worst_places.T, color=style.ORANGE)
    ax.use_sticky_edges = False
    _mark_limit(ax, "x", limits[0], ax.dataLim.xmax)
    if has_q:
        _mark_limit(ax, "y", limits[1], ax.dataLim.ymax)
    elif not by_row:
        ax.set(ylim=np.array([-10, 10]) * ax.dataLim.ymax, yticks=[0])
    y_label = "row (every Q is 0)" if by_row else "Q (far from the components)"
    style.label_axes(ax, "T² (far along the components)", y_label)
    style.caption(ax, f"{drawn.flagged['outlier']:,} of {drawn.scored:,} rows past a limit")
    if len(worst):
        names = survey.names(worst) or [f"row {position:,}" for position in worst.positions]
        namer = Namer(ax, np.vstack([worst_places, places]))
        namer.write(names, worst_places, fontsize="x-small", color=style.BLACK, bbox=_BACKING)
    return ax


def flagged_rows(drawn: Sample) -> Rows:
    """Return the few rows that are furthest past a limit."""
    return drawn.worst.best(OUTLIERS_NAMED, above=1.0)


def _draw_counts(ax: Any, drawn: Sample, limits: Sequence[float | None]) -> None:
    """Shade each cell of the plane by how many of all the rows lie in it."""
    bins = drawn.planes["outliers"]
    x, y = (
        unit_of(limit) * np.sinh(axis.edges)
        for axis, limit in zip((bins.x, bins.y), limits, strict=True)
    )
    counts = np.ma.masked_equal(bins.sums[0], 0)
    if len(y) == 2:  # every Q is the same, and cells of the finest height could not be seen
        y = y[0] + np.array([-0.02, 0.02]) * unit_of(limits[1])
    scale = LogNorm(1, max(counts.max(), 10))
    mesh = ax.pcolormesh(x, y, counts, cmap=_DENSITY, norm=scale, rasterized=True)
    style.colour_bar(ax, mesh, "rows").ax.yaxis.set_major_formatter("{x:,.0f}")


def _mark_limit(ax: Any, axis: str, limit: float | None, reach: float) -> None:
    """Draw the limit of the axis "x" or "y", which is logarithmic beyond it if rows lie far out."""
    if limit and np.isfinite(limit):
        draw_line = ax.axvline if axis == "x" else ax.axhline
        draw_line(limit, color=style.GREY, linestyle="--", linewidth=1)
        if reach > _FAR_OUT * limit:  # or a few rows would squeeze the rest into a corner
            getattr(ax, f"set_{axis}scale")("asinh", linear_width=limit)
            ticks = getattr(ax, f"{axis}axis")
            ticks.set_ticks([0, *_round_numbers(limit / 2, 2 * reach)])
            ticks.set_major_formatter("{x:,.6g}")
            ticks.set_minor_locator(NullLocator())
    ax.margins(**{axis: _ROOM_FOR_NAMES})
    getattr(ax, f"set_{axis}lim")(0, None)


def _round_numbers(low: float, high: float) -> Array:
    """Return a few ticks for a logarithmic axis."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
    for candidates in (np.outer(powers, (1, 2, 5)).ravel(), powers):
        ticks = candidates[(low <= candidates) & (candidates <= high)]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks[:: -ceil(len(ticks) / _MOST_TICKS)]  # from the top, to keep clear of the 0


def _draw_scores(ax: Any, fitted: FittedModel, survey: Survey, components: Sequence[int]) -> Array:
    """Draw the points and their axes, and return where they lie."""
    x, y = (survey.sample.even[fitted.score_names[number - 1]] for number in components)
    coloured_points(ax, x, y, survey.colours, survey.colour_name)
    if _few_names(survey):
        ax.margins(_ROOM_FOR_NAMES)
    style.label_axes(ax, *(style.component_label(fitted, number) for number in components))
    style.caption(ax, _rows_shown(survey.sample))
    return np.column_stack([x, y])


def _few_names(survey: Survey) -> list[str] | None:
    """Return the names of the sampled rows, if they are few enough to be written."""
    even = survey.sample.even
    return survey.names(even) if len(even) <= _MOST_NAMED_POINTS else None


def _rows_shown(drawn: Sample) -> str:
    shown = len(drawn.even)
    return f"{shown:,} rows" if shown == drawn.rows else f"{shown:,} of {drawn.rows:,} rows"
