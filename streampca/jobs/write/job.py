"""Writing a result for each row: streamed, resumable, all or nothing."""

import json
import secrets
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data.derived.rows import no_rows_left
from streampca.data.options import Input
from streampca.data.source import Source
from streampca.engine.plan import Plan, Step, unbound
from streampca.engine.progress import log
from streampca.engine.resources import Resources, require
from streampca.engine.run import Run
from streampca.errors import OutputError
from streampca.formats.opening import listed_input
from streampca.fs.digests import digest
from streampca.fs.failures import explain_write_errors
from streampca.fs.fetch.ahead import reading_ahead
from streampca.fs.locations import Location
from streampca.fs.outputs import check_output
from streampca.fs.outputs.checks import Occupant
from streampca.fs.outputs.journal import staging_folder
from streampca.fs.outputs.publishing import Result, finish_publishing
from streampca.fs.outputs.staging import staged
from streampca.fs.stores.s3_upload import UPLOAD_BYTES
from streampca.jobs.map_rows import RowMap
from streampca.jobs.project import reconstructing, scoring
from streampca.jobs.rounding import float_name, rounded
from streampca.jobs.write.guards import refuse_copied_input, refuse_matching_globs
from streampca.jobs.write.pieces import PieceWriter, Written, all_pieces
from streampca.results.model import FittedModel
from streampca.sinks.protocol import CHUNK_BYTES, Layout, Sink
from streampca.sinks.registry import sink_for

if TYPE_CHECKING:
    from streampca.jobs.incremental.increment import Increment

# Each of these gets this share of the memory limit: the pieces that stay in memory, the files that
# wait to be sent, and the pieces that are fetched ahead to be joined.
_MEMORY_SHARE = 1 / 16
# Results up to this size are handed to the client, and not stored first. A disk is soon as fast.
_MOST_HELD_FOR_STORE, _MOST_HELD_FOR_DISK = 128 << 20, 8 << 20


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """What to write, beside the scores or instead of them."""

    inverse: bool = False
    outliers: bool = False
    alpha: float = 0.01
    statistics: tuple[str, ...] = ()  # the names of further row statistics
    vector: str | None = None  # the name of one list column, in place of a column for each number
    dtype: str | None = None  # of the scores or the rebuilt rows; None follows the input
    incremental: bool = False  # bring an existing folder up to date
    overwrite: bool = False
    verbatim: bool = False  # leave text that a spreadsheet would run as it is

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", float_name(self.dtype))
        if self.vector is not None and not (isinstance(self.vector, str) and self.vector):
            raise OutputError(f"vector (--vector) takes a column's name, not {self.vector!r}.")


def write(
    fitted: FittedModel, given: Input, target: Location, request: WriteOptions, resources: Resources
) -> dict[str, Any]:
    """Write the results for every row to the target, and return what to tell the user."""
    row_map, occupant, increment = _opened(fitted, given, target, request)
    source = row_map.source
    source.log_notes()
    options = {
        "model": fitted.model_id,
        "reading": given.reading.identity(),
        "request": asdict(replace(request, overwrite=False)),
    }
    if increment:
        options["partitions"] = digest(list(increment.written.items()))
    run = Run(
        source,
        resources,
        job=f"write {target.identity}",
        options=options,
        storage_options=given.reading.storage_options,
    )
    sink, step = _sink_and_step(fitted, row_map, target, request, resources)
    resumable = resources.checkpoint is not None
    job_key = None if target.local or increment else _job_key(source, options)
    resume_key = run.key if resumable else None
    with run, staged(target, resume_key) as staging:
        with explain_write_errors(target):
            counts = finish_publishing(staging, job_key, overwrite=request.overwrite)
        if counts is None:
            held_bytes = _held_bytes(sink, source, target, resources)
            writer = PieceWriter(
                sink=sink,
                results=row_map.results(),
                staging=staging,
                resumable=resumable,
                held_per_byte=held_bytes / (source.nbytes or 1),
                room=_room(resources),
            )
            written = run.reduce(
                replace(step, fold=partial(writer.write, secrets.randbits(63))),
                usable=lambda so_far: so_far.pieces(staging) is not None,
            )
            if given.reading.filters and not (written.rows.any() or (increment and increment.kept)):
                raise no_rows_left(source)
            result = Result(
                staging,
                inputs=source.provenance.locations,  # batches have named their files only by now
                overwrite=request.overwrite,
                replaces_folder=occupant.is_folder,
                room=_room(resources),
            )
            with explain_write_errors(target), result, reading_ahead([], _room(resources)):
                pieces = all_pieces(written, staging)
                counts = {"rows": int(written.rows.sum()), "escaped": int(written.escaped)}
                if increment:
                    increment.publish(pieces, result)
                else:
                    counts["escaped"] += int(sink.finish(pieces, result))
                    result.publish(job_key=job_key, summary=counts)
    if counts["escaped"]:
        log.warning(
            f"{target}: {counts['escaped']:,} text cells that a spreadsheet would run as formulas "
            "now start with an apostrophe. To keep them as they are, use --verbatim."
        )
    told = {"output": str(target), "n_samples": counts["rows"], "columns": sink.layout.columns}
    return told | {"model_id": fitted.model_id} | increment.summary() if increment else told


def estimate(
    fitted: FittedModel, given: Input, target: Location, request: WriteOptions, resources: Resources
) -> dict[str, Any]:
    """Return what `write` would take, without reading any rows."""
    row_map, _, increment = _opened(fitted, given, target, request)
    sink, step = _sink_and_step(fitted, row_map, target, request, resources)
    found = Run(row_map.source, resources).estimate(step)
    found["memory"] = max(found["memory"], sink.finish_memory)
    return found | {"model_id": fitted.model_id} | increment.summary() if increment else found


def _opened(
    fitted: FittedModel, given: Input, target: Location, request: WriteOptions
) -> tuple[RowMap, Occupant, "Increment | None"]:
    """Open the rows to write and check the target. Under `incremental`, say what else it keeps."""
    given = listed_input(given)
    refuse_matching_globs(target, given.data, incremental=request.incremental)
    if not request.incremental:
        row_map = _row_map(fitted, given, target, request)
        occupant = check_output(target, row_map.source.provenance.locations, request.overwrite)
        if occupant.is_file:
            refuse_copied_input(target, row_map.source.provenance.copies)
        return row_map, occupant, None
    from streampca.jobs.incremental.increment import plan_increment

    increment = plan_increment(
        given,
        target,
        open_rows=partial(_row_map, fitted, target=target, request=request),
        model_id=fitted.model_id,
        options=asdict(replace(request, overwrite=False)),
        overwrite=request.overwrite,
    )
    return increment.row_map, increment.occupant, increment


def _row_map(fitted: FittedModel, given: Input, target: Location, request: WriteOptions) -> RowMap:
    """Open the input for the results that were asked for."""
    sink_class = sink_for(target)
    if request.inverse and (request.outliers or request.statistics):
        raise OutputError("--outliers needs the data, and --inverse is given scores. Choose one.")
    if sink_class.keeps_columns:
        given = replace(given, reading=replace(given.reading, labelled=True))
    else:
        given.reading.refuse(target, "an array of numbers (write .parquet or .csv)", "keep")
    if request.vector and not sink_class.holds_vectors:
        raise OutputError(
            f"{target}: vector (--vector) does not apply to a format that has no columns of "
            "lists. Write .parquet."
        )
    if request.inverse:
        row_map = reconstructing(fitted, given, least_dtype=request.dtype)
    else:
        alpha = request.alpha if request.outliers else None
        row_map = scoring(
            fitted, given, alpha, statistics=request.statistics, least_dtype=request.dtype
        )
    if request.dtype is None or row_map.dtype == request.dtype:
        return row_map
    return rounded(row_map, np.dtype(request.dtype), target)


def _sink_and_step(
    fitted: FittedModel,
    row_map: RowMap,
    target: Location,
    request: WriteOptions,
    resources: Resources,
) -> tuple[Sink, Step[Written]]:
    """Make the sink, and size the pass for it. The step's fold is still to be given."""
    source, features = row_map.source, fitted.rebuilt_schema if request.inverse else None
    sink_class = sink_for(target).for_source(source, features)
    layout = Layout(
        fields=row_map.fields,
        dtype=row_map.dtype,
        statistic_count=row_map.statistic_count,
        main_dtype=np.dtype(request.dtype) if request.dtype else None,
        vector=request.vector,
        keep=source.keep if sink_class.keeps_columns else None,
        rows=source.rows,
        verbatim=request.verbatim,
        memory_limit=resources.memory,
        scratch_folder=staging_folder(target).path if target.local else None,
        model_ids=fitted.ids(of_scores=not request.inverse),
        model=fitted,
        features=features,
        labels=source.labels,
        feature_labels=source.feature_labels,
    )
    usual_plan = Plan.of(source, row_map.step(unbound, Written, CHUNK_BYTES), resources.memory)
    sink = sink_class(layout, usual_plan.parts() if source.capabilities.rereadable else ())
    require(
        sink.finish_memory,
        resources.memory,
        f"{target}: writing {len(layout.fields):,} columns",
        ", or write .npy or .zarr",
    )
    step = row_map.step(unbound, Written, sink.part_bytes)
    upload_bytes = 0 if target.local else UPLOAD_BYTES + _room(resources)
    return sink, replace(
        step,
        work_bytes=step.work_bytes + sink.piece_memory + upload_bytes,
        shared_bytes=step.shared_bytes + _held_bytes(sink, source, target, resources),
    )


def _room(resources: Resources) -> int:
    """Return the memory for files on their way to or from a store."""
    return min(int(resources.memory * _MEMORY_SHARE), 4 * UPLOAD_BYTES)


def _held_bytes(sink: Sink, source: Source, target: Location, resources: Resources) -> int:
    """Return the memory for pieces that are handed to the client, and so never read back."""
    if resources.checkpoint is not None or not source.nbytes:
        return 0
    if target.local and sink.pieces_are_final:
        return 0
    most = _MOST_HELD_FOR_DISK if target.local else _MOST_HELD_FOR_STORE
    most = min(most, int(resources.memory * _MEMORY_SHARE))
    least_result = (source.rows or 0) * sink.layout.row_bytes
    fits = least_result <= most and sink.finish_memory + 3 * most <= resources.memory
    return most if fits else 0


def _job_key(source: Source, options: dict[str, Any]) -> str | None:
    """Return a digest that only jobs with equal results share, if that costs no reading."""
    if source.provenance.contents or source.schema.preprocessed:
        return None
    stamp = source.provenance.stamp()
    return digest(stamp, json.dumps(options, sort_keys=True)) if stamp else None
