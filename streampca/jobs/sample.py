"""A bounded, even sample of the scores, with the worst outliers, in one pass. For pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.model.outliers import limits
from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.source import Part
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.jobs.project import scoring
from streampca.results.model import FittedModel

_WORST = 200


@dataclass(frozen=True)
class Rows:
    """The rows of highest priority so far."""

    most: int
    priority: Array
    positions: Array
    values: Array  # the scores that were asked for, then T², Q and the flag

    def merged(self, other: "Rows", offset: int) -> "Rows":
        priority = np.append(self.priority, other.priority)
        best = np.argsort(-priority, kind="stable")[: self.most]
        positions = np.append(self.positions, other.positions + offset)
        return Rows(
            self.most, priority[best], positions[best], np.vstack([self.values, other.values])[best]
        )


@dataclass(frozen=True)
class Sample:
    rows: int
    flagged: int
    t2_limit: float
    q_limit: float
    even: Rows
    worst: Rows

    def __add__(self, other: "Sample") -> "Sample":
        return replace(
            self,
            rows=self.rows + other.rows,
            flagged=self.flagged + other.flagged,
            even=self.even.merged(other.even, self.rows),
            worst=self.worst.merged(other.worst, self.rows),
        )


def sample(
    fitted: FittedModel,
    given: Input,
    resources: Resources,
    components: Sequence[int],
    size: int,
    alpha: float,
) -> Sample:
    """`components` count from 1."""
    fitted.check_components(components)
    if size < 1:
        raise InputError(f"max_points must be 1 or more, not {size}.")
    row_map, columns = scoring(fitted, given, alpha), [*(at - 1 for at in components), -3, -2, -1]
    none = (np.zeros(0), np.zeros(0, np.int64), np.zeros((0, len(columns))))
    empty = Sample(0, 0, *limits(fitted.model, alpha), Rows(size, *none), Rows(_WORST, *none))
    step = row_map.step(partial(_draw, row_map.results(), columns, empty), Sample, 1 << 40)
    with Run(row_map.source, replace(resources, checkpoint=None)) as run:
        return run.reduce(step)


def _draw(
    results: Callable[..., Iterator[tuple[Array, Any]]],
    columns: list[int],
    total: Sample,
    parts: Sequence[Part],
) -> Sample:
    for part in parts:
        rng = np.random.default_rng(part.number)
        for values, _ in results([part]):
            scored = np.flatnonzero(~np.isnan(values[:, -1]))
            rows = values[scored][:, columns]
            bounds = np.maximum([total.t2_limit, total.q_limit], np.finfo(np.float64).tiny)
            total += replace(
                total,
                rows=len(values),
                flagged=int(rows[:, -1].sum()),
                even=Rows(0, rng.random(len(rows)), scored, rows),
                worst=Rows(0, (rows[:, -3:-1] / bounds).max(axis=1), scored, rows),
            )
    return total
