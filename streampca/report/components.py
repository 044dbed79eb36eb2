"""Pictures of a model alone: the variances of its components, and their loadings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from streampca.core.tiles import Array
from streampca.jobs.loadings.labels import features_of
from streampca.report import maps, style
from streampca.report.features import on_grids
from streampca.results.loadings import loadings_of
from streampca.results.model import FittedModel
from streampca.results.variances import sampling_errors

_MOST_BARS = 60  # more would be thinner than the gaps between them
_MOST_CAPS = 25  # with more error bars, their caps touch
# Where the first component holds less than this share of the total that is drawn, the bars would
# be too low to compare, so the running total gets an axis of its own.
_LEAST_SHARE_ON_ONE_AXIS = 0.25
_BAR_HEIGHT, _BAR_MARGIN = 0.21, 1.0  # inches


@dataclass(frozen=True, kw_only=True)
class Picture:
    """A way to draw on axes, and the inches that it is best given."""

    draw: Callable[[Any], Any]
    size: tuple[float, float] = style.USUAL_SIZE


def scree(ax: Any, fitted: FittedModel) -> Any:
    """Draw each component's share of the variance with its sampling error, and the total."""
    model = fitted.model
    ratios = model.explained_variance_ratio
    errors = sampling_errors(model) / (model.total_variance or 1.0)
    numbers, totals = np.arange(1, len(ratios) + 1), np.cumsum(ratios)
    has_bars, error_label = len(ratios) <= _MOST_BARS, "sampling error (North's rule)"
    if has_bars:
        each = ax.bar(numbers, ratios, color=style.LIGHT_BLUE, label="each")
        caps = 2.5 if len(ratios) <= _MOST_CAPS else 0
        error = ax.errorbar(
            numbers,
            ratios,
            errors,
            fmt="none",
            color=style.BLACK,
            lw=1,
            capsize=caps,
            label=error_label,
        )
    else:
        each = ax.fill_between(numbers, ratios, step="mid", color=style.LIGHT_BLUE, label="each")
        low, high = ratios - errors, ratios + errors
        error = ax.fill_between(
            numbers, low, high, step="mid", color=style.BLACK, alpha=0.3, lw=0, label=error_label
        )
    style.label_axes(ax, "component", "share of the variance")
    ax.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.set_xlim(0.3, len(ratios) + 0.7)
    ax.set_ylim(bottom=0)
    total_ax = ax
    if ratios[0] < _LEAST_SHARE_ON_ONE_AXIS * totals[-1]:
        total_ax = ax.twinx()
        total_ax.spines["top"].set_visible(False)
        total_ax.set_ylabel("cumulative", color=style.ORANGE)
        total_ax.tick_params(axis="y", colors=style.ORANGE)
    marker = "o" if has_bars else ""
    (total,) = total_ax.plot(
        numbers, totals, color=style.ORANGE, marker=marker, markersize=3.5, label="cumulative"
    )
    total_ax.set_ylim(0, 1.05 * max(totals[-1], ratios[0] + errors[0]) or 1.0)
    for axes in (ax, total_ax):
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.legend(
        handles=[each, error, total],
        frameon=False,
        fontsize="small",
        ncols=3,
        columnspacing=1,
        handlelength=1.4,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
    )
    return ax


def loadings(
    fitted: FittedModel, component: int, *, kind: str, top: int, among: Array | None = None
) -> Picture:
    """Return the picture of one component: on its grid, or else bars for the `top` features.

    Those are chosen `among` some features, or among all.
    """
    fitted.check_components([component])
    values = loadings_of(fitted.model, fitted.options, kind)[component - 1]
    title, quantity = (
        style.component_label(fitted, component),
        "loading" if kind == "weight" else kind,
    )
    if panels := maps.panels_of(on_grids(features_of(fitted, kind), values)):
        draw = partial(maps.draw, panels=panels, title=title, quantity=quantity)
        return Picture(draw=draw, size=maps.figure_size(panels))
    among = np.arange(len(values)) if among is None else among
    among = among[~np.isnan(values[among])]
    shown = among[np.argsort(-np.abs(values[among]), kind="stable")[:top]][::-1]
    label = f"{quantity} on {title}" if kind == "weight" else f"{quantity}, {title}"
    names = [style.short(fitted.schema.label(feature)) for feature in shown]
    draw = partial(_bars, values=values[shown], names=names, label=label, of=len(values))
    return Picture(
        draw=draw, size=(style.USUAL_SIZE[0], _BAR_MARGIN + _BAR_HEIGHT * max(len(shown), 6))
    )


def _bars(ax: Any, *, values: Array, names: list[str], label: str, of: int) -> Any:
    """Draw a bar for each value. They are the largest `of` so many."""
    ax.barh(range(len(values)), values, color=np.where(values < 0, style.ORANGE, style.BLUE))
    ax.set_yticks(range(len(values)), names, parse_math=False)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.margins(y=0.02)
    ax.locator_params(axis="x", nbins=6)
    style.label_axes(ax, label, "")
    if len(values) < of:
        style.caption(ax, f"the largest {len(values)} of {of:,}")
    return ax
