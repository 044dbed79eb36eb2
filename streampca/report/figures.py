"""Each picture, drawn on Matplotlib axes. Names are users' text, so they are never mathtext."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.core.tiles import Array
from streampca.jobs.sample import Sample
from streampca.results.model import FittedModel

BLUE, ORANGE, GREY = "#2b6cb0", "#c2410c", "#555555"
_MOST_BARS = 60


def scree(ax: Any, fitted: FittedModel) -> Any:
    ratios = fitted.model.explained_variance_ratio
    numbers = np.arange(1, len(ratios) + 1)
    if len(ratios) <= _MOST_BARS:
        ax.bar(numbers, ratios, color=BLUE, label="each")
    else:
        ax.fill_between(numbers, ratios, step="mid", color=BLUE, label="each")
    marker = "o" if len(ratios) <= _MOST_BARS else ""
    ax.plot(
        numbers, np.cumsum(ratios), color=ORANGE, marker=marker, markersize=4, label="cumulative"
    )
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend(frameon=False)
    return ax


def loadings(ax: Any, fitted: FittedModel, component: int, top: int) -> Any:
    fitted.check_components([component])
    weights, label = fitted.model.components[component - 1], fitted.schema.label
    shown = np.argsort(-np.abs(weights), kind="stable")[:top][::-1]
    ax.barh(range(len(shown)), weights[shown], color=np.where(weights[shown] < 0, ORANGE, BLUE))
    ax.set_yticks(range(len(shown)), [_short(label(at)) for at in shown], parse_math=False)
    ax.axvline(0, color=GREY, linewidth=0.8)
    some = f", the largest {len(shown)} of {len(weights):,}" if len(shown) < len(weights) else ""
    ax.set_xlabel(f"loading on {_title(fitted, component)}{some}")
    return ax


def scores(ax: Any, fitted: FittedModel, sample: Sample, components: Sequence[int]) -> Any:
    _points(ax, sample.even.values[:, :2], BLUE)
    ax.set(xlabel=_title(fitted, components[0]), ylabel=_title(fitted, components[1]))
    ax.set_title(_count(sample), fontsize="small", color=GREY, loc="right")
    return ax


def biplot(
    ax: Any, fitted: FittedModel, sample: Sample, components: Sequence[int], top: int
) -> Any:
    """An arrow is a feature's covariance with the two scores, stretched to their range."""
    scores(ax, fitted, sample, components)
    model, chosen = fitted.model, np.array(components) - 1
    deviations = np.sqrt(model.explained_variance[chosen])
    arrows = model.components[chosen].T * deviations
    shown = np.argsort(-np.hypot(*arrows.T), kind="stable")[:top]
    reach = 2.5 * (np.ones(2) if fitted.options.whiten else deviations)
    tips = arrows[shown] * reach / np.maximum(np.abs(arrows[shown]).max(axis=0), 1e-300)
    ax.update_datalim(np.vstack([1.5 * tips, [[0, 0]]]))
    ax.autoscale_view()
    line = 0.05 * float(np.ptp(ax.get_ylim()))
    taken: list[Array] = []
    for at, tip in sorted(zip(shown, tips, strict=True), key=lambda pair: abs(pair[1][1])):
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": ORANGE})
        place = 1.05 * tip
        while any(
            abs(place[1] - y) < line and abs(place[0] - x) < 0.7 * reach[0] for x, y in taken
        ):
            place[1] += np.copysign(line / 2, tip[1])  # clear of the names already written
        taken.append(place)
        ax.text(
            *place,
            _short(fitted.schema.label(at)),
            color=ORANGE,
            fontsize="small",
            parse_math=False,
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            bbox={"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 1},
        )
    return ax


def outliers(ax: Any, sample: Sample) -> Any:
    extra = ~np.isin(sample.worst.positions, sample.even.positions) & (
        sample.worst.values[:, -1] > 0
    )
    rows = np.vstack([sample.even.values, sample.worst.values[extra]])
    flagged = rows[:, -1] > 0
    _points(ax, rows[~flagged, -3:-1], BLUE)
    _points(ax, rows[flagged, -3:-1], ORANGE)
    limits = (sample.t2_limit, sample.q_limit)
    for limit, values, draw, scale in zip(
        limits,
        rows[:, -3:-1].T,
        (ax.axvline, ax.axhline),
        (ax.set_xscale, ax.set_yscale),
        strict=True,
    ):
        if 0 < limit < np.inf and values.any():
            draw(limit, color=GREY, linestyle="--", linewidth=1)
            if values.max() > 10 * limit:  # or a few rows would squeeze the rest into a corner
                scale("symlog", linthresh=10 ** np.ceil(np.log10(limit)))
    ax.set(xlabel="T² (far along the components)", ylabel="Q (far from the components)")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    title = f"{sample.flagged:,} of {sample.rows:,} rows are past a limit"
    ax.set_title(title, fontsize="small", color=GREY, loc="right")
    return ax


def _points(ax: Any, points: Array, colour: str) -> None:
    few = len(points) < 500
    ax.scatter(
        *points.T, s=16 if few else 6, color=colour, alpha=0.8 if few else 0.35, linewidths=0
    )


def _title(fitted: FittedModel, component: int) -> str:
    return f"pc{component} ({fitted.model.explained_variance_ratio[component - 1]:.1%})"


def _count(sample: Sample) -> str:
    shown = len(sample.even.values)
    return f"{shown:,} rows" if shown == sample.rows else f"{shown:,} of {sample.rows:,} rows"


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= 28 else name[:27] + "…"
