"""The Gram solver, for few rows: the n×n products of the rows, summed over slabs of features.

Turned on its side, a slab is a block of rows with n columns, so the same accumulator serves.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.accumulator import Accumulator, scatter_bytes, working_bytes
from streampca.core.kernel import Leading
from streampca.core.model import Model
from streampca.core.options import Options
from streampca.core.projection import Centring
from streampca.core.scaling import Scaling
from streampca.core.scatter import Scatter
from streampca.core.tiles import Array, Buffer, product_rows
from streampca.engine.plan import Step, Summary, unbound
from streampca.engine.run import Run
from streampca.io.in_memory import content_digest
from streampca.io.slabs import slabs
from streampca.io.source import Part, Source
from streampca.jobs import covariance
from streampca.jobs.escalation import Problem, is_tight, may_round, resolve, second_moments
from streampca.jobs.steps import Stacked, accumulating, blocks, placed


def solving_bytes(rows: int, width: int, options: Options) -> int:
    """The matrix, and the components with their copies."""
    count = options.count or min(rows, width)
    return covariance.solving_bytes(rows, replace(options, missing="error")) + 40 * width * count


def largest_step(source: Source, rows: int) -> Step[Scatter]:
    return _step(source, rows, "Gram matrix", unbound, Scatter)


def fit(run: Run, options: Options, scaling: Scaling, weighted: bool) -> Model:
    source, scatter = run.source, scaling.scatter
    weights: Array = np.ones(scatter.rows)
    if weighted or scatter.dropped:
        step = accumulating(source, options.missing, diagonal=True)
        fold = partial(_row_weights, Centring.of_scaling(scaling))
        weights = run.reduce(step.doing("row weights", fold, Stacked)).rows
    # With this divisor the values lie near 1, whatever the units, as float32 needs.
    total = float(scaling.variances.sum()) or 1.0
    multiplier, roots = scaling.multiplier / np.sqrt(total), np.sqrt(weights / weights.max())
    divisor = (scatter.weight - 1) / weights.max() / total
    reader = _Slabs(Centring.of_scaling(scaling), multiplier, roots)

    def reduce(
        label: str, fold: Callable[..., Summary], summary: type[Summary], *given: Array
    ) -> Summary:
        step = _step(source, len(roots), label, fold, summary)
        identity = content_digest(scaling.mean, multiplier, roots, *given)
        shared = step.shared_bytes + 2 * sum(array.nbytes for array in given)
        return run.reduce(replace(step, identity=identity, shared_bytes=shared))

    def measure(leading: Leading | None) -> Problem:
        own = replace(reader, dtype=np.float32) if leading else reader
        label = "Gram matrix in float32" if leading else "Gram matrix"
        products = reduce(label, partial(_products, own, None, leading), Scatter)
        matrix, noise = second_moments(products, False, divisor)
        return Problem(scaling, lambda: matrix, noise)

    def measure_rotated(_: Scaling, rotation: Array) -> tuple[Array, Array]:
        fold = partial(_products, reader, rotation, None)
        return second_moments(
            reduce("rotated Gram matrix", fold, Scatter, rotation), False, divisor
        )

    leading = None if is_tight(source) else may_round(source, options, len(roots), False)
    _, spectrum = resolve(source, leading, measure, measure_rotated)
    left = np.ascontiguousarray(
        spectrum.vectors[:, : np.count_nonzero(spectrum.values[: spectrum.count])]
    )
    right = reduce("components", partial(_components, reader, left), Stacked, left).rows
    # Rounding leaves a little of the strong components in the weak ones. QR takes it out.
    spectrum = replace(spectrum, vectors=np.linalg.qr(right[scaling.live])[0])
    return Model.finish(scaling, spectrum, "gram", run.passes)


def _step(
    source: Source, rows: int, label: str, fold: Callable[..., Summary], summary: type[Summary]
) -> Step[Summary]:
    width = source.features.width
    return Step(
        label, fold, summary,
        summary_bytes=scatter_bytes(rows, "error"),
        work_bytes=working_bytes(rows, width, "error"),
        flops_per_row=width * (50 + rows),
        block_rows=16,
        shared_bytes=48 * width,
        cut=partial(slabs, source, rows, product_rows(rows)),
    )  # fmt: skip


@dataclass(frozen=True, eq=False)
class _Slabs:
    centring: Centring
    multiplier: Array
    roots: Array  # of the rows' weights; 0 for a row that is dropped
    dtype: type = np.float64

    def tiles(self, part: Part) -> Iterator[tuple[slice, Array]]:
        """A slab's rows, centred. Those that do not count are zero."""
        columns, start = part.columns or slice(None), 0
        centring = self.centring.of_columns(columns)
        for block in part.read():
            with placed(block, columns.start):
                for _, centred in centring.tiles(block.values):
                    rows = slice(start, start := start + len(centred))
                    centred[self.roots[rows] == 0] = 0.0
                    yield rows, centred

    def turned(self, parts: Sequence[Part]) -> Iterator[Array]:
        """Each slab, centred, scaled and weighted, with a row for each feature."""
        buffer = Buffer()
        for part in parts:
            multiplier = self.multiplier[part.columns]
            slab = buffer.take((len(self.roots), len(multiplier)), self.dtype)
            for rows, centred in self.tiles(part):
                np.multiply(centred, multiplier, out=slab[rows])
            if self.roots.min() < 1:
                slab *= self.roots[:, None]
            yield slab.T


def _products(
    reader: _Slabs, rotation: Array | None, leading: Leading | None, parts: Sequence[Part]
) -> Scatter:
    accumulator = Accumulator(len(reader.roots), leading=leading)
    for slab in reader.turned(parts):
        step = len(slab) if rotation is None else product_rows(len(rotation))
        for start in range(0, len(slab), step):
            tile = slab[start : start + step]
            accumulator.add(tile if rotation is None else tile @ rotation)
    return accumulator.result()


def _components(reader: _Slabs, left: Array, parts: Sequence[Part]) -> Stacked:
    weighted, pieces = left * reader.roots[:, None], []
    for part in parts:
        multiplier = reader.multiplier[part.columns]
        total = np.zeros((left.shape[1], len(multiplier)))
        for rows, centred in reader.tiles(part):
            total += np.dot(weighted[rows].T, centred)
        pieces.append((total * multiplier).T)
    return Stacked(np.vstack(pieces))


def _row_weights(centring: Centring, parts: Sequence[Part]) -> Stacked:
    """A slab cannot tell that a row has a gap in another slab."""
    found = [np.zeros(0)]
    for block in blocks(parts):
        with placed(block):
            for rows, centred in centring.tiles(block.values):
                weights = 1.0 if block.weights is None else block.weights[rows]
                found.append(np.where(np.isnan(centred[:, 0]), 0.0, weights))
    return Stacked(np.concatenate(found))
