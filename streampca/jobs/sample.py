"""All that pictures need of the rows, in one pass and in bounded memory.

That is an even sample with its labels, the most unusual rows, and sums of all rows over planes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.stats.bins import Bins
from streampca.core.tiles import Array, densify
from streampca.data.bad_cells import named, placed
from streampca.data.schema import Schema
from streampca.data.source import Block, Part
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.jobs.map_rows import RESULT_BYTES, UNBOUNDED, RowMap
from streampca.solvers.steps import blocks

DEFAULT_SIZE = 5000  # more points than this only darken a picture
_MOST_UNUSUAL = 50  # more than a page lists
_LABEL_BYTES = 200  # a guess at the labels of one row, for planning

Columns = Mapping[str, Array]  # the results of some rows, by the name of the field


@dataclass(frozen=True, kw_only=True)
class Plane:
    """A way to sum all the rows over a plane."""

    bin: Callable[[Columns, Any], Bins | None]  # from results and kept columns; picklable
    nbytes: int  # the most that its sums take


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Some rows, with their results by the name of the field."""

    positions: Array  # among the rows that are read, from 0
    priority: Array  # rows of higher priority are kept, and come first
    columns: Columns
    labels: Any = None  # an Arrow table, if the rows have any

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def take(self, rows: Array) -> Rows:
        """Return a copy of some of the rows."""
        return Rows(
            positions=self.positions[rows],
            priority=self.priority[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
            labels=None if self.labels is None else self.labels.take(rows),
        )

    def best(self, most: int, above: float = -np.inf) -> Rows:
        """Return at most `most` rows whose priority is `above`, the highest first."""
        rows = np.flatnonzero(self.priority > above)
        return self.take(rows[np.argsort(-self.priority[rows], kind="stable")[:most]])

    def bar(self, most: int) -> float:
        """Return the priority that a later row must exceed to be among the `most` best."""
        return float(self.priority[-1]) if len(self) >= most else -np.inf

    def merged(self, later: Rows, *, offset: int, most: int) -> Rows:
        """Return the `most` best of both. The positions of `later` count from `offset`."""
        if not len(later):
            return self
        if not len(self):
            return replace(later, positions=later.positions + offset)
        labels = None
        if self.labels is not None:
            import pyarrow as pa

            labels = pa.concat_tables([self.labels, later.labels], promote_options="permissive")
        both = Rows(
            positions=np.append(self.positions, later.positions + offset),
            priority=np.append(self.priority, later.priority),
            columns={name: np.append(self[name], later[name]) for name in self.columns},
            labels=labels,
        )
        return both.best(most)


@dataclass(frozen=True, kw_only=True)
class Sample:
    """What is known of the rows that have been seen so far."""

    fields: Mapping[str, Field]
    size: int  # the most rows in `even`
    rows: int  # how many were seen
    scored: int  # how many of them had no gap that stood in the way
    flagged: Mapping[str, int]  # for each flag, in how many of them it was set
    even: Rows  # drawn at random
    # Their priority is the largest ratio of a field to its limit. Their column "finding" holds
    # what `examine` returned.
    worst: Rows
    planes: Mapping[str, Bins] = field(default_factory=dict)

    def __add__(self, later: Sample) -> Sample:
        planes = dict(self.planes)
        for name, bins in later.planes.items():
            planes[name] = planes[name] + bins if name in planes else bins
        return replace(
            self,
            rows=self.rows + later.rows,
            scored=self.scored + later.scored,
            flagged={name: count + later.flagged[name] for name, count in self.flagged.items()},
            even=self.even.merged(later.even, offset=self.rows, most=self.size),
            worst=self.worst.merged(later.worst, offset=self.rows, most=_MOST_UNUSUAL),
            planes=planes,
        )


def sample(
    row_map: RowMap,
    names: Sequence[str],
    resources: Resources,
    *,
    size: int = DEFAULT_SIZE,
    features: Mapping[str, int] | None = None,
    planes: Mapping[str, Plane] | None = None,
    examine: Callable[[Block, Mapping[str, float]], Any] | None = None,
) -> Sample:
    """Read the rows once, and return the named fields of at most `size` of them.

    `features` are put among the rows' labels, each under its name. `examine` is given each of the
    worst rows that is past a limit, as a block, with each field's ratio to its limit.
    """
    if size < 1:
        raise InputError(f"max_points must be 1 or more, not {size}.")
    positions = [row_map.names.index(name) for name in names]
    sampler = _Sampler(
        function=row_map.function,
        schema=row_map.source.schema,
        piece_rows=max(RESULT_BYTES // row_map.row_bytes, 1),
        wanted={position: row_map.fields[position] for position in positions},
        size=size,
        features=features or {},
        planes=planes or {},
        examine=examine,
    )
    kept_bytes = min(size, row_map.source.rows or size) * (8 * (len(names) + 2) + _LABEL_BYTES)
    summary_bytes = kept_bytes + sum(plane.nbytes for plane in sampler.planes.values())
    step = row_map.step(sampler.fold, Sample, UNBOUNDED)
    # A merge holds two summaries and their sum.
    step = replace(
        step, summary_bytes=summary_bytes, work_bytes=step.work_bytes + 2 * summary_bytes
    )
    with row_map.start(resources) as run:
        return run.reduce(step)


@dataclass(frozen=True, kw_only=True)
class _Sampler:
    """Samples the rows of some parts. It can be sent to a worker."""

    function: Callable[..., Array]
    schema: Schema
    piece_rows: int
    wanted: Mapping[int, Field]  # by their position among the results
    size: int
    features: Mapping[str, int]
    planes: Mapping[str, Plane]
    examine: Callable[[Block, Mapping[str, float]], Any] | None

    def fold(self, parts: Sequence[Part]) -> Sample:
        """Return the sample of some parts."""
        fields, empty = {each.name: each for each in self.wanted.values()}, np.zeros(0)
        no_rows = Rows(
            positions=np.zeros(0, np.intp), priority=empty, columns=dict.fromkeys(fields, empty)
        )
        total = Sample(
            fields=fields,
            size=self.size,
            rows=0,
            scored=0,
            flagged={name: 0 for name, each in fields.items() if each.is_flag},
            even=no_rows,
            worst=no_rows,
        )
        for part in parts:
            # Seeded by the part, so that the picture does not depend on the order of the work.
            rng = np.random.default_rng(part.number)
            for block in blocks([part]):
                for piece in block.split(self.piece_rows):
                    total += self._of_piece(piece, rng.random(piece.values.shape[0]), total)
        return total

    def _of_piece(self, piece: Block, lots: Array, so_far: Sample) -> Sample:
        """Return the sample of one piece, less the rows that cannot displace any of `so_far`."""
        with named(self.schema), placed(piece):
            results = self.function(piece.values)
        columns = {
            each.name: results[:, position].astype(np.float64)
            for position, each in self.wanted.items()
        }
        unscored = np.isnan(list(columns.values())).any(axis=0)
        lots[unscored] = np.nan  # which is above no bar
        rows = Rows(
            positions=np.arange(len(lots)),
            priority=lots,
            columns=columns,
            labels=self._labels(piece),
        )
        planes = {name: plane.bin(columns, piece.keep) for name, plane in self.planes.items()}
        return replace(
            so_far,
            rows=len(lots),
            scored=len(lots) - int(unscored.sum()),
            flagged={name: int(np.nansum(columns[name])) for name in so_far.flagged},
            even=rows.best(self.size, so_far.even.bar(self.size)),
            worst=self._worst(rows, piece, so_far.worst.bar(_MOST_UNUSUAL)),
            planes={name: bins for name, bins in planes.items() if bins is not None},
        )

    def _labels(self, piece: Block) -> Any:
        """Return the kept columns, and after them the features that serve as labels."""
        if not self.features:
            return piece.keep
        import pyarrow as pa

        kept = {} if piece.keep is None else {n: piece.keep[n] for n in piece.keep.column_names}
        for name, position in self.features.items():
            kept[name] = densify(piece.values[:, [position]])[:, 0].astype(np.float64)
        return pa.table(kept)

    def _worst(self, rows: Rows, piece: Block, bar: float) -> Rows:
        """Return the piece's rows that lie furthest towards a limit, or past it."""
        with np.errstate(over="ignore"):
            ratios = {
                each.name: rows[each.name] / max(each.limit, float(np.finfo(np.float64).tiny))
                for each in self.wanted.values()
                if each.limit is not None
            }
        if not ratios:
            return rows.take(np.zeros(0, np.intp))
        worst = replace(rows, priority=np.max(list(ratios.values()), axis=0))
        worst = worst.best(_MOST_UNUSUAL, bar)
        findings = np.full(len(worst), None)
        for index, row in enumerate(worst.positions.tolist()):
            if self.examine and worst.priority[index] > 1:
                of_row = {name: float(ratio[row]) for name, ratio in ratios.items()}
                findings[index] = self.examine(piece.rows(row, row + 1), of_row)
        return replace(worst, columns={**worst.columns, "finding": findings})
