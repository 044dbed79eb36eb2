"""Each picture, drawn on Matplotlib axes. Names are users' text, so they are never mathtext."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.core.tiles import Array
from streampca.jobs.sample import Sample
from streampca.results.model import FittedModel

OUTLIER_FIELDS = ("t2", "q", "outlier")  # what `outliers` needs in its sample

_BLUE, _ORANGE, _GREY = "#2b6cb0", "#c2410c", "#555555"
_MOST_BARS = 60  # more would be thinner than the gaps between them
_FEW_POINTS = 500  # fewer do not hide each other, so they are drawn larger
_LONGEST_NAME = 28  # a longer one would squeeze the picture
_ARROW_DEVIATIONS = 2.5  # the longest arrow reaches the edge of the cloud of scores


def scree(ax: Any, fitted: FittedModel) -> Any:
    """Draw each component's share of the variance, and the running total."""
    ratios = fitted.model.explained_variance_ratio
    numbers = np.arange(1, len(ratios) + 1)
    if len(ratios) <= _MOST_BARS:
        ax.bar(numbers, ratios, color=_BLUE, label="each")
        marker = "o"
    else:
        ax.fill_between(numbers, ratios, step="mid", color=_BLUE, label="each")
        marker = ""
    totals = np.cumsum(ratios)
    ax.plot(numbers, totals, color=_ORANGE, marker=marker, markersize=4, label="cumulative")
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend(frameon=False)
    return ax


def loadings(ax: Any, fitted: FittedModel, *, component: int, top: int) -> Any:
    """Draw a bar for each of the `top` features that weigh most in one component."""
    fitted.check_components([component])
    weights = fitted.model.components[component - 1]
    shown = np.argsort(-np.abs(weights), kind="stable")[:top][::-1]
    names = [_short_name(fitted, feature) for feature in shown]
    ax.barh(range(len(shown)), weights[shown], color=np.where(weights[shown] < 0, _ORANGE, _BLUE))
    ax.set_yticks(range(len(shown)), names, parse_math=False)
    ax.axvline(0, color=_GREY, linewidth=0.8)
    label = f"loading on {_axis_label(fitted, component)}"
    if len(shown) < len(weights):
        label += f", the largest {len(shown)} of {len(weights):,}"
    ax.set_xlabel(label)
    return ax


def scores(ax: Any, fitted: FittedModel, *, sample: Sample, components: Sequence[int]) -> Any:
    """Draw the sampled rows' scores on two components."""
    x, y = (sample.even[fitted.score_names[number - 1]] for number in components)
    _points(ax, x, y, _BLUE)
    ax.set(xlabel=_axis_label(fitted, components[0]), ylabel=_axis_label(fitted, components[1]))
    if len(x) == sample.rows:
        _caption(ax, f"{len(x):,} rows")
    else:
        _caption(ax, f"{len(x):,} of {sample.rows:,} rows")
    return ax


def biplot(
    ax: Any, fitted: FittedModel, *, sample: Sample, components: Sequence[int], top: int
) -> Any:
    """Draw the scores, and as arrows the features' covariances with them, stretched to fit."""
    scores(ax, fitted, sample=sample, components=components)
    model, chosen = fitted.model, np.array(components) - 1
    deviations = np.sqrt(model.explained_variance[chosen])
    arrows = model.components[chosen].T * deviations
    shown = np.argsort(-np.hypot(*arrows.T), kind="stable")[:top]
    reach = _ARROW_DEVIATIONS * (np.ones(2) if fitted.options.whiten else deviations)
    longest = np.abs(arrows[shown]).max(axis=0)
    tips = arrows[shown] * reach / np.where(longest > 0, longest, 1.0)
    ax.update_datalim(np.vstack([1.5 * tips, [[0, 0]]]))  # with room for the names
    ax.autoscale_view()
    # Roughly the size of a name, in the units of the axes.
    name_size = np.array([0.7 * reach[0], 0.05 * np.ptp(ax.get_ylim())])
    places: list[Array] = []
    for index in np.argsort(np.abs(tips[:, 1]), kind="stable"):
        tip = tips[index]
        places.append(_free_place(tip, places, name_size))
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": _ORANGE})
        ax.text(
            *places[-1],
            _short_name(fitted, shown[index]),
            color=_ORANGE,
            fontsize="small",
            parse_math=False,
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            bbox={"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 1},
        )
    return ax


def outliers(ax: Any, sample: Sample) -> Any:
    """Draw T² against Q for the even sample, and for the worst flagged rows that it missed."""
    even, worst = sample.even, sample.worst
    missed = (worst["outlier"] > 0) & ~np.isin(worst.positions, even.positions)
    t2, q, flag = (np.append(even[name], worst[name][missed]) for name in OUTLIER_FIELDS)
    flagged = flag > 0
    _points(ax, t2[~flagged], q[~flagged], _BLUE)
    _points(ax, t2[flagged], q[flagged], _ORANGE)
    _mark_limit(t2, sample.fields["t2"].limit, draw_line=ax.axvline, set_scale=ax.set_xscale)
    _mark_limit(q, sample.fields["q"].limit, draw_line=ax.axhline, set_scale=ax.set_yscale)
    ax.set(xlabel="T² (far along the components)", ylabel="Q (far from the components)")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    _caption(ax, f"{sample.flagged['outlier']:,} of {sample.rows:,} rows are past a limit")
    return ax


def _mark_limit(
    values: Array,
    limit: float | None,
    *,
    draw_line: Callable[..., Any],
    set_scale: Callable[..., Any],
) -> None:
    """Draw the limit of one axis, and make the axis logarithmic beyond it if rows lie far out."""
    if not limit or np.isinf(limit) or not values.any():
        return
    draw_line(limit, color=_GREY, linestyle="--", linewidth=1)
    if values.max() > 10 * limit:  # or a few rows would squeeze the rest into a corner
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(limit)))


def _free_place(tip: Array, taken: Sequence[Array], name_size: Array) -> Array:
    """Return a place just past an arrow's tip, moved outwards until it is clear of other names."""
    place = 1.05 * tip
    while any((np.abs(place - other) < name_size).all() for other in taken):
        place[1] += np.copysign(name_size[1] / 2, tip[1])
    return place


def _points(ax: Any, x: Array, y: Array, colour: str) -> None:
    size, opacity = (16, 0.8) if len(x) < _FEW_POINTS else (6, 0.35)
    ax.scatter(x, y, s=size, color=colour, alpha=opacity, linewidths=0)


def _caption(ax: Any, text: str) -> None:
    ax.set_title(text, fontsize="small", color=_GREY, loc="right")


def _axis_label(fitted: FittedModel, component: int) -> str:
    return f"pc{component} ({fitted.model.explained_variance_ratio[component - 1]:.1%})"


def _short_name(fitted: FittedModel, feature: int) -> str:
    name = "".join(
        letter if letter.isprintable() else " " for letter in fitted.schema.label(feature)
    )
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
