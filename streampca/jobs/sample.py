"""A bounded, even sample of the rows' results, with the most unusual rows, in one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.jobs.map_rows import UNBOUNDED, Results, RowMap

DEFAULT_SIZE = 5000  # more points than this only darken a picture
_MOST_UNUSUAL = 200  # enough to show the shape of a tail that the even sample would miss


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Some rows, with their results by the name of the field."""

    positions: Array  # in the input, from 0
    priority: Array  # rows of higher priority are kept, and come first
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def merged(self, later: Rows, *, offset: int, most: int) -> Rows:
        """Return the `most` best of both. The positions of `later` count from `offset`."""
        priority = np.append(self.priority, later.priority)
        best = np.argsort(-priority, kind="stable")[:most]
        return Rows(
            positions=np.append(self.positions, later.positions + offset)[best],
            priority=priority[best],
            columns={name: np.append(self[name], later[name])[best] for name in self.columns},
        )


@dataclass(frozen=True, kw_only=True)
class Sample:
    """What is known of the rows that have been seen so far."""

    fields: Mapping[str, Field]
    size: int  # the most rows in `even`
    rows: int  # how many were seen
    flagged: Mapping[str, int]  # for each flag, in how many of them it was set
    even: Rows  # drawn at random
    worst: Rows  # their priority is the largest ratio of a field to its limit

    def __add__(self, later: Sample) -> Sample:
        return replace(
            self,
            rows=self.rows + later.rows,
            flagged={name: count + later.flagged[name] for name, count in self.flagged.items()},
            even=self.even.merged(later.even, offset=self.rows, most=self.size),
            worst=self.worst.merged(later.worst, offset=self.rows, most=_MOST_UNUSUAL),
        )


def sample(
    row_map: RowMap, names: Sequence[str], resources: Resources, *, size: int = DEFAULT_SIZE
) -> Sample:
    """Read the rows once, and return the named fields of at most `size` of them."""
    if size < 1:
        raise InputError(f"max_points must be 1 or more, not {size}.")
    positions = [row_map.names.index(name) for name in names]
    wanted = {position: row_map.fields[position] for position in positions}
    fold = partial(_sample_parts, row_map.results(), wanted, size)
    with row_map.start(resources) as run:
        return run.reduce(row_map.step(fold, Sample, UNBOUNDED))


def _sample_parts(
    results: Results, wanted: Mapping[int, Field], size: int, parts: Sequence[Part]
) -> Sample:
    """Sample some parts. `wanted` has the fields by their position among the results."""
    fields = list(wanted.values())
    total = _of_piece(np.zeros((0, len(fields))), np.zeros(0), fields, size)
    for part in parts:
        # Seeded by the part, so that the picture does not depend on the order of the work.
        rng = np.random.default_rng(part.number)
        for values, _ in results([part]):
            total += _of_piece(values[:, list(wanted)], rng.random(len(values)), fields, size)
    return total


def _of_piece(values: Array, lots: Array, fields: Sequence[Field], size: int) -> Sample:
    """Return all the rows of one piece that could be scored, each with its random lot."""
    scored = np.flatnonzero(~np.isnan(values).any(axis=1))
    columns = {
        field.name: values[scored, index].astype(np.float64) for index, field in enumerate(fields)
    }
    excess = np.zeros(len(scored))
    for field in fields:
        if field.limit is not None:
            limit = max(field.limit, float(np.finfo(np.float64).tiny))
            with np.errstate(over="ignore"):
                excess = np.maximum(excess, columns[field.name] / limit)
    return Sample(
        fields={field.name: field for field in fields},
        size=size,
        rows=len(values),
        flagged={field.name: int(columns[field.name].sum()) for field in fields if field.is_flag},
        even=Rows(positions=scored, priority=lots[scored], columns=columns),
        worst=Rows(positions=scored, priority=excess, columns=columns),
    )
