"""Points coloured by a label: a legend for categories, and a colour bar for numbers and dates."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from streampca.core.tiles import Array
from streampca.report import style
from streampca.report.survey import as_text, is_number

# Points are drawn smaller and paler as they get more: up to so many, their area and opacity.
_LOOKS = ((500, 18, 0.85), (2000, 10, 0.7), (np.inf, 6, 0.6))
# Whole numbers with so few values are taken for classes. Stored as text, they may have more.
_MOST_CLASSES, _MOST_CLASSES_IN_TEXT = 10, 50
_GAPS_IN_TEXT = ("", "na", "n/a", "nan", "null")
_DATE = re.compile(r"(-?\d{4,6})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d)|$)")
# Matplotlib's dates run from the year 1 to 9999, and an axis has margins beyond its values.
_FIRST_YEAR, _LAST_YEAR = 1000, 9000
# The strong colours first, and no grey, which stands for the rest.
_STRONG, _LIGHT = (
    [colormaps["tab20"](2 * hue + shade) for hue in range(10) if hue != 7] for shade in (0, 1)
)
_PALETTE = [*_STRONG, colormaps["tab20b"](0), *_LIGHT]
_LONGEST_BESIDE = 12  # a legend with longer names goes below the picture


def points(ax: Any, x: Array, y: Array, **colouring: Any) -> Any:
    """Draw points, of a size and opacity that suit their number."""
    area, opacity = next((area, opacity) for most, area, opacity in _LOOKS if len(x) <= most)
    return ax.scatter(x, y, **{"s": area, "alpha": opacity, "linewidths": 0, **colouring})


def coloured_points(ax: Any, x: Array, y: Array, labels: Any, title: str) -> None:
    """Draw points in the colours of their `labels`, an Arrow array or None, with the key."""
    import pyarrow as pa

    if labels is None:
        points(ax, x, y, color=style.BLUE)
        return
    scale = _as_scale(labels)
    if scale is None:
        of_each = _with_legend(ax, as_text(labels), style.short(title))
        # The grey points go below. The others stay in their random order, so that none is favoured.
        order = np.argsort([colour != style.PALE for colour in of_each], kind="stable")
        points(ax, x[order], y[order], color=[of_each[index] for index in order])
        return
    is_date = not is_number(scale.type)
    if is_date:
        values = dates.date2num(np.asarray(scale.cast(pa.timestamp("us"), safe=False)))
    else:
        values = np.asarray(scale.cast(pa.float64(), safe=False))
    colours = colormaps["viridis"].with_extremes(bad=style.PALE)
    drawn = points(ax, x, y, c=values, cmap=colours, plotnonfinite=True)
    bar = style.colour_bar(ax, drawn, style.short(title))
    if is_date:
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.AutoDateFormatter(bar.locator)


def _as_scale(labels: Any) -> Any:
    """Return labels as numbers or dates, or None if they are categories."""
    from pyarrow import types

    is_text = types.is_string(labels.type) or types.is_large_string(labels.type)
    scale = parsed(labels)
    if types.is_timestamp(scale.type) or types.is_date(scale.type):
        return scale if len(scale.drop_null().unique()) > 1 else None
    if not is_number(scale.type):
        return None
    values = [value for value in scale.drop_null().unique().to_pylist() if value == value]
    few = len(values) <= (_MOST_CLASSES_IN_TEXT if is_text else _MOST_CLASSES)
    return None if few and all(value % 1 == 0 for value in values) else scale


def parsed(labels: Any) -> Any:
    """Return text as numbers or dates if all of it is. A text file's labels come as text.

    Dates that Matplotlib cannot draw, such as a climate model's year 1 or 30 February, give years.
    """
    import pyarrow as pa

    is_text = pa.types.is_string(labels.type) or pa.types.is_large_string(labels.type)
    if not (is_text or pa.types.is_timestamp(labels.type) or pa.types.is_date(labels.type)):
        return labels
    texts = [text.strip().replace(",", ".") for text in as_text(labels)]
    present = [None if text.lower() in _GAPS_IN_TEXT else text for text in texts]
    years = _as_years(present)
    if years and not all(_FIRST_YEAR <= year < _LAST_YEAR for year in filter(None, years)):
        return pa.array(years)
    if not is_text:
        return labels
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return pa.array(present, "str").cast(kind)
    return pa.array(years) if years else labels


def _as_years(texts: list[str | None]) -> list[float | None]:
    """Return dates of any calendar as years with a fraction, or nothing unless all are dates."""
    years: list[float | None] = []
    for text in texts:
        if text is None:
            years.append(None)
        elif date := _DATE.match(text):
            year, month, day, hour, minute = map(int, date.groups("0"))
            days = day - 1 + (hour + minute / 60) / 24
            years.append(year + (month - 1 + days / 31) / 12)
        else:
            return []
    return years


def _with_legend(ax: Any, texts: list[str], title: str) -> list[Any]:
    """Draw a legend of the most frequent categories, and return the colour of each point."""
    counts = Counter(text for text in texts if text)
    shown = sorted((text for text, _ in counts.most_common(len(_PALETTE))), key=_natural_order)
    colour_of: dict[str, Any] = dict(zip(shown, _PALETTE, strict=False))
    entries = [(style.short(text), colour_of[text]) for text in shown]
    rest = [f"{len(counts) - len(shown):,} more"] if len(counts) > len(shown) else []
    if rest := rest + (["no label"] if "" in texts else []):
        entries.append((", ".join(rest), style.PALE))
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if max(len(text) for text, _ in entries) > _LONGEST_BESIDE:
        below = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-32, units="points")
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        place["ncols"] = 2
    legend = ax.legend(
        [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in entries],
        [" "] * len(entries),  # set below, since a label that begins with "_" may be left out
        title=title,
        frameon=False,
        fontsize="small",
        handletextpad=0.1,
        labelspacing=0.25,
        columnspacing=0.8,
        **place,
    )
    legend.get_title().set_parse_math(False)
    for drawn, (text, _) in zip(legend.get_texts(), entries, strict=True):
        drawn.set(text=text, parse_math=False)
    return [colour_of.get(text, style.PALE) for text in texts]


def _natural_order(text: str) -> list[Any]:
    """Return a key that puts "cluster 2" before "cluster 10"."""
    pieces = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
