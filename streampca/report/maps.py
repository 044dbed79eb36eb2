"""Loadings on their grid: a map, a map of stations or a line, in a panel for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil, prod
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.report import style
from streampca.report.features import Variable

_MOST_LAYERS = 4  # of one variable, such as its levels
_MOST_CELLS = 1000  # along a side of a map; a page has no pixels for more
_MOST_MARKERS = 30  # on a line; more would merge into it
_MOST_STRETCH = 3.0  # of a degree of latitude against one of longitude, which near a pole is more
# In inches. A map gets height to spare: one that is short of it pushes its labels off the sides.
_PANEL_WIDTH, _PANEL_MARGIN, _MAP_WIDTH = 5.6, 0.9, 4.4
_FLATTEST, _TALLEST, _USUAL = 0.35, 1.1, 0.55  # a panel's height over its width


@dataclass(frozen=True, kw_only=True)
class _Side:
    """One axis of a panel."""

    label: str
    places: Array
    is_degrees: bool = False
    is_length: bool = False  # in metres, pixels or the like
    runs_down: bool = False  # as the lines of an image do, where it is the y axis


@dataclass(frozen=True, kw_only=True)
class Panel:
    """One map or line."""

    title: str
    units: str | None
    values: Array  # y by x for a map, and else one for each x
    reach: float  # the largest size of a value, in this and the variable's other panels
    x: _Side
    y: _Side | None  # None for a line

    @property
    def aspect(self) -> float | None:
        """How much longer a unit is along y than along x, if the two can be compared."""
        if self.y is None:
            return None
        if self.x.is_degrees and self.y.is_degrees:
            middle = (np.nanmin(self.y.places) + np.nanmax(self.y.places)) / 2
            return float(1 / max(np.cos(np.radians(middle)), 1 / _MOST_STRETCH))
        return 1.0 if self.x.is_length and self.y.is_length else None

    @property
    def shape(self) -> float:
        """Its height over its width."""
        if self.y is None or self.aspect is None:
            return _USUAL
        across, up = (np.nanmax(side.places) - np.nanmin(side.places) for side in (self.x, self.y))
        return float(np.clip(self.aspect * up / (across or 1.0), _FLATTEST, _TALLEST))


def panels_of(variables: Sequence[Variable]) -> list[Panel]:
    """Return the panels that show these variables."""
    return [
        panel
        for each in variables
        for panel in (_maps(each) if len(each.long_dims) > 1 else [_line_or_stations(each)])
    ]


def figure_size(panels: Sequence[Panel]) -> tuple[float, float]:
    """Return the inches that the panels need, one above the other."""
    return _PANEL_WIDTH, sum(map(_height, panels))


def draw(ax: Any, panels: Sequence[Panel], *, title: str, quantity: str) -> Any:
    """Draw the panels in the room of `ax`, which becomes the first of them.

    `quantity` names the values.
    """
    for panel, axes in zip(panels, _divided(ax, panels), strict=True):
        label = quantity
        if panel.units:
            label += f" ({style.short(panel.units)})"
        heading = " · ".join(filter(None, [title, panel.title]))
        axes.set_title(heading, loc="left", fontsize="medium", parse_math=False)
        if panel.y is None:
            _draw_line(axes, panel, label)
        else:
            _draw_map(axes, panel, panel.y, label)
    return ax


def _height(panel: Panel) -> float:
    return _PANEL_MARGIN + _MAP_WIDTH * panel.shape


def _divided(ax: Any, panels: Sequence[Panel]) -> list[Any]:
    """Return axes for each panel, in the room that `ax` had."""
    if len(panels) == 1:
        return [ax]
    if ax.get_subplotspec() is None:
        raise InputError(f"These loadings take {len(panels)} panels. Make ax with pyplot.subplots.")
    cells = ax.get_subplotspec().subgridspec(len(panels), 1, height_ratios=[*map(_height, panels)])
    ax.set_subplotspec(cells[0])
    return [ax, *(ax.figure.add_subplot(cells[row]) for row in range(1, len(panels)))]


def _draw_line(ax: Any, panel: Panel, label: str) -> None:
    places = panel.x.places
    order = np.argsort(places, kind="stable")
    marker = "o" if len(places) <= _MOST_MARKERS else ""
    ax.plot(places[order], panel.values[order], color=style.BLUE, marker=marker, markersize=4)
    ax.axhline(0, color=style.PALE, linewidth=0.8, zorder=0)
    if places.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    style.label_axes(ax, panel.x.label, label)


def _draw_map(ax: Any, panel: Panel, y: _Side, label: str) -> None:
    style.label_axes(ax, panel.x.label, y.label)
    scale = style.diverging(ax, panel.reach)
    if panel.values.ndim == 1:
        drawn = ax.scatter(
            panel.x.places, y.places, c=panel.values, edgecolors=style.GREY, linewidths=0.3, **scale
        )
    else:
        drawn = ax.pcolormesh(
            panel.x.places, y.places, panel.values, shading="nearest", rasterized=True, **scale
        )
    if y.runs_down:
        ax.invert_yaxis()
    ax.set_aspect(panel.aspect or "auto")
    style.colour_bar(ax, drawn, label)


def _line_or_stations(variable: Variable) -> Panel:
    """Return the panel of a variable with one dimension: dots if it has places, else a line."""
    east, north = variable.compass()
    x, y = _side(variable, variable.long_dims[0]), None
    if east and north:
        x, y = (_coordinate_side(variable, name) for name in (east, north))
    return Panel(
        title=style.short(variable.name),
        units=variable.units,
        values=variable.values.ravel(),
        reach=_reach(variable),
        x=x,
        y=y,
    )


def _maps(variable: Variable) -> list[Panel]:
    """Return a map for each of the first few layers, with east to the right and north up."""
    grid, (y_dim, x_dim) = variable.grid, _map_dims(variable)
    others = [dim for dim in grid.dims if dim not in (y_dim, x_dim)]
    values = variable.values.transpose([list(grid.dims).index(d) for d in (*others, y_dim, x_dim)])
    (x, columns), (y, rows) = (_ordered(_side(variable, dim)) for dim in (x_dim, y_dim))
    if y.runs_down and _northwards(variable, y_dim):
        y = replace(y, runs_down=False)
    panels: list[Panel] = []
    count = prod(values.shape[:-2])
    for layer in islice(np.ndindex(values.shape[:-2]), _MOST_LAYERS):
        words = [style.short(variable.name)]
        for dim, index in zip(others, layer, strict=True):
            if grid.dims[dim] > 1:
                place = grid.coords[dim].values[index] if dim in grid.coords else index
                words.append(style.short(f"{dim}={place}"))
        title = ", ".join(filter(None, words))
        if count > _MOST_LAYERS:
            title += f" ({len(panels) + 1} of {count:,})"
        shown = values[layer][np.ix_(rows, columns)]
        panels.append(
            Panel(title=title, units=variable.units, values=shown, reach=_reach(variable), x=x, y=y)
        )
    return panels


def _map_dims(variable: Variable) -> tuple[str, str]:
    """Return the dimensions that run up and across: those of the compass, or else the longest."""
    grid, (east, north) = variable.grid, variable.compass()
    across, up = (grid.coords[name].dims if name else () for name in (east, north))
    ranked = sorted(variable.long_dims, key=lambda dim: (dim in across + up, grid.dims[dim]))
    first, second = (dim for dim in grid.dims if dim in ranked[-2:])
    return (
        (second, first) if across == (first,) or (across and up == (second,)) else (first, second)
    )


def _northwards(variable: Variable, dim: str) -> bool:
    """Tell whether the latitudes of a curved grid rise along one of its dimensions."""
    north = variable.compass()[1]
    if north is None or dim not in variable.grid.coords[north].dims:
        return False
    latitudes = variable.grid.coords[north]
    return bool(np.nansum(np.diff(latitudes.values, axis=latitudes.dims.index(dim))) > 0)


def _side(variable: Variable, dim: str) -> _Side:
    """Return the axis of a dimension: its coordinate, or else its positions."""
    coordinate = variable.along(dim)
    is_usable = coordinate and (coordinate.values.dtype.kind != "M" or len(variable.long_dims) == 1)
    if coordinate and is_usable and np.isfinite(coordinate.values).all():
        return _coordinate_side(variable, dim)
    positions = np.arange(variable.grid.dims[dim])
    return _Side(label=style.short(dim), places=positions, is_length=True, runs_down=True)


def _coordinate_side(variable: Variable, name: str) -> _Side:
    """Return the axis of a coordinate, labelled with its units."""
    coordinate = variable.grid.coords[name]
    places, units = coordinate.values.ravel(), coordinate.units or ""
    is_degrees = units.startswith("degree") or name.lower().startswith(("lat", "lon"))
    if is_degrees and name == variable.compass()[0] and len(variable.long_dims) > 1:
        places = np.unwrap(places.astype(np.float64), period=360)  # across the date line
    is_length = name in variable.compass() and not is_degrees
    units = {"degrees_east": "°E", "degrees_north": "°N"}.get(units, units)
    label = style.short(name) + (f" ({style.short(units)})" if units else "")
    return _Side(label=label, places=places, is_degrees=is_degrees, is_length=is_length)


def _ordered(side: _Side) -> tuple[_Side, Array]:
    """Return a side with its places rising and few enough to draw, and which those are."""
    order = np.argsort(side.places, kind="stable")[:: ceil(len(side.places) / _MOST_CELLS)]
    return replace(side, places=side.places[order]), order


def _reach(variable: Variable) -> float:
    return float(np.nanmax(np.abs(variable.values), initial=0))
