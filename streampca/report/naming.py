"""Names beside points, each where it covers nothing. One that finds no room is left out."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.report import style

# A name is tried this many points from its place, nearest first. Further ones get a line.
_DISTANCES = (3.5, 10, 17, 25, 35, 48)
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])
_POINT_RADIUS = 2.0  # in points, of what a name must not cover
_LINE_STEPS = 12  # a line counts as so many dots, which are closer than a name is tall
_LINE = {"arrowstyle": "-", "color": style.PALE, "lw": 0.6, "shrinkA": 0}


class Namer:
    """Writes names clear of each other. Make it when all else has been drawn.

    Boxes are rows of left, bottom, right and top, in pixels.
    """

    def __init__(self, ax: Any, points: Array) -> None:
        """No name will cover any of `points`, which are in the units of the axes."""
        figure = ax.get_figure(root=True)
        figure.draw_without_rendering()  # settles the layout, and so the size of the axes
        self._ax, self._pixels_per_point = ax, figure.dpi / 72
        radius = _POINT_RADIUS * self._pixels_per_point
        self._dots = _boxes(ax.transData.transform(points), radius)
        self._names = np.zeros((0, 4))

    def write(
        self, names: Sequence[str], places: Array, *, outwards: bool = False, **font: Any
    ) -> None:
        """Write each name beside its place. With `outwards`, away from the origin if it can."""
        font = {"ha": "center", "va": "center", "parse_math": False, "in_layout": False, **font}
        waiting = [
            (name, place, self._half_size(name, font))
            for name, place in zip(map(style.short, names), places, strict=True)
        ]
        # At last a line may cross another name, which is better than a point without its own.
        for may_cross, distance in product((False, True), _DISTANCES):
            left_over = []
            for name, place, half in waiting:
                offset = self._claim(place, half, distance, outwards=outwards, may_cross=may_cross)
                if offset is None:
                    left_over.append((name, place, half))
                    continue
                line = _LINE if distance > _DISTANCES[0] else None
                self._ax.annotate(
                    name, place, offset, textcoords="offset points", arrowprops=line, **font
                )
            waiting = left_over

    def _half_size(self, name: str, font: dict[str, Any]) -> Array:
        """Return half the width and height of a name, with a little room around it."""
        trial = self._ax.text(0, 0, name, transform=self._ax.transAxes, **font)
        size = trial.get_window_extent().size
        trial.remove()
        return np.asarray((size + self._pixels_per_point) / 2)

    def _claim(
        self, place: Array, half: Array, distance: float, *, outwards: bool, may_cross: bool
    ) -> Array | None:
        """Take any room for a name at this distance, and return its offset in points."""
        anchor, origin = self._ax.transData.transform([place, (0, 0)])
        units = _DIRECTIONS / np.hypot(*_DIRECTIONS.T)[:, None]
        order = np.argsort(units @ (origin - anchor)) if outwards else range(len(units))
        frame = self._ax.bbox
        for index in order:
            gap = units[index] * distance * self._pixels_per_point
            offset = gap + _DIRECTIONS[index] * half
            box = _boxes((anchor + offset)[None], half)
            if not (frame.contains(*box[0, :2]) and frame.contains(*box[0, 2:])):
                continue
            line = _boxes(np.linspace(anchor, anchor + gap, _LINE_STEPS), 0.0)
            clear_of_names = box if may_cross else np.vstack([box, line])
            if _overlap(box, self._dots) or _overlap(clear_of_names, self._names):
                continue
            self._names, self._dots = np.vstack([self._names, box]), np.vstack([self._dots, line])
            return np.asarray(offset / self._pixels_per_point)
        return None


def _boxes(centres: Array, half: Array | float) -> Array:
    return np.hstack([centres - half, centres + half])


def _overlap(some: Array, others: Array) -> bool:
    """Tell whether any of some boxes overlaps any of the others."""
    meet = (some[:, None, :2] < others[:, 2:]) & (some[:, None, 2:] > others[:, :2])
    return bool(meet.all(axis=2).any())
