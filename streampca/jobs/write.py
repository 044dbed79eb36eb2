"""Writing a result for each row: streamed, resumable, all or nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.source import (
    Part,
    Source,
)
from streampca.engine.plan import Plan, unbound
from streampca.engine.progress import log
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.errors import OutputError
from streampca.fs.digests import content_digest, digest
from streampca.fs.failures import explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs import check_output, staged
from streampca.jobs.map_rows import RowMap
from streampca.jobs.project import reconstructing, scoring
from streampca.results.model import FittedModel
from streampca.sinks.arrays import CHUNK_BYTES, Layout, NpySink, Sink, ZarrSink
from streampca.store.archive import flatten


@dataclass(frozen=True)
class Request:
    """What to write, beside the scores or instead of them."""

    inverse: bool = False
    outliers: bool = False
    alpha: float = 0.01
    overwrite: bool = False
    verbatim: bool = False  # leave text that a spreadsheet would run as it is


@dataclass(frozen=True)
class Written:
    rows: Array  # of each part
    escaped: int

    def __add__(self, other: "Written") -> "Written":
        return Written(np.concatenate([self.rows, other.rows]), self.escaped + other.escaped)


def write(
    fitted: FittedModel, given: Input, target: Location, request: Request, resources: Resources
) -> dict[str, Any]:
    row_map = _prepare(fitted, given, target, request)
    source = row_map.source
    model = content_digest(*map(np.asarray, flatten(fitted.model).values()))
    options = (model, fitted.options, given.reading.identity(), replace(request, overwrite=False))
    job = f"write {target.identity}"
    with Run(source, resources, job, options, given.reading.storage_options) as run:
        step = row_map.step(unbound, Written, CHUNK_BYTES)
        plan = run.plan(step)
        resume_key = digest(run.key, plan.sizing) if resources.checkpoint is not None else None
        with staged(target, resume_key) as work:
            layout = Layout(work, row_map.names, row_map.dtype, resume_key is not None)
            sink = _sink(layout, target, plan, request)
            fold = partial(_write_parts, sink, row_map.results(), str(target))
            # The checkpoint counts pieces, so it holds only while the pieces are still there.
            written = run.reduce(replace(step, fold=fold), partial(_pieces_exist, sink))
            # Batches have named their files by now, and something may have taken the name.
            check_output(target, source.provenance.locations, request.overwrite)
            with explain_write_errors(target):
                if not sink.holds(len(written.rows)):
                    raise FileNotFoundError("pieces are missing; do all workers share this folder?")
                escaped = written.escaped + sink.finish(written.rows)
    if escaped:
        log.warning(
            f"{target}: {escaped:,} text cells that a spreadsheet would run as formulas "
            "now start with an apostrophe. To keep them as they are, use --verbatim."
        )
    return {"output": str(target), "n_samples": int(written.rows.sum()), "columns": row_map.names}


def estimate(
    fitted: FittedModel, given: Input, target: Location, request: Request, resources: Resources
) -> dict[str, Any]:
    row_map = _prepare(fitted, given, target, request)
    return Run(row_map.source, resources).estimate(row_map.step(unbound, Written, CHUNK_BYTES))


def _prepare(fitted: FittedModel, given: Input, target: Location, request: Request) -> RowMap:
    if _suffix(target) not in ("zarr", "npy", "parquet", "csv"):
        raise OutputError(f"{target}: the name must end in .zarr, .npy, .parquet or .csv.")
    if request.inverse and request.outliers:
        raise OutputError("--outliers needs the data, and --inverse is given scores. Choose one.")
    if request.inverse:
        row_map = reconstructing(fitted, given)
    else:
        row_map = scoring(fitted, given, request.alpha if request.outliers else None)
    if _suffix(target) in ("zarr", "npy"):
        given.reading.refuse(target, "an array of numbers (write .parquet or .csv)", "keep")
    check_output(target, row_map.source.provenance.locations, request.overwrite)
    return row_map


def _suffix(target: Location) -> str:
    return target.name.lower().rpartition(".")[2]


def _sink(layout: Layout, target: Location, plan: Plan[Written], request: Request) -> Sink:
    if _suffix(target) == "npy":
        return NpySink(layout)
    if _suffix(target) == "zarr":
        return ZarrSink(layout, _even_rows(plan.source, plan.parts(), layout.row_bytes))
    from streampca.sinks.tables import TableSink

    source = plan.source
    partitioned = source.capabilities.travels and any(part.folder for part in plan.parts())
    flags = request.outliers
    return TableSink(layout, source.keep, _suffix(target), partitioned, flags, request.verbatim)


def _even_rows(source: Source, parts: Iterator[Part], row_bytes: int) -> int | None:
    """The rows of every part but the last, if they are the same and make a sensible chunk."""
    if source.rows is None or not source.capabilities.rereadable:
        return None
    first = previous = next((part.rows for part in parts), None)
    if not first or first * row_bytes > 4 * CHUNK_BYTES:
        return None
    for part in parts:
        if previous != first or not part.rows or part.rows > first:
            return None
        previous = part.rows
    return first


def _pieces_exist(sink: Sink, written: Written) -> bool:
    return sink.holds(len(written.rows))


def _write_parts(
    sink: Sink,
    results: Callable[..., Iterator[tuple[Array, Any]]],
    name: str,
    parts: Sequence[Part],
) -> Written:
    rows, escaped = np.zeros(len(parts), np.int64), 0
    for index, part in enumerate(parts):

        def counted(index: int = index, part: Part = part) -> Iterator[tuple[Array, Any]]:
            for values, keep in results([part]):
                rows[index] += len(values)
                yield values, keep

        with explain_write_errors(name):
            escaped += sink.write(part, counted())
    return Written(rows, escaped)
