"""From what the user passed to a Source: list the paths, ask the registry, choose the features."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from streampca.data.derived.columns import aligned
from streampca.data.derived.concatenate import concatenate
from streampca.data.derived.preprocess import with_preprocess
from streampca.data.derived.row_fields import with_row_fields
from streampca.data.derived.rows import no_rows_left, only_rows
from streampca.data.derived.weights import with_feature_weights
from streampca.data.options import TEXT_OPTIONS, Input, ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema, Table
from streampca.data.source import Source
from streampca.errors import InputError, InputTypeError, MissingExtraError
from streampca.formats import registry
from streampca.formats.arrays.labelled.several import with_every_variable
from streampca.formats.arrays.numpy import open_plain_frame
from streampca.formats.batches import is_batch_list, open_batch_list, open_stream
from streampca.formats.features import array_features, table_features
from streampca.formats.format import REFUSED, File, Request
from streampca.formats.listing import Listing, list_inputs
from streampca.formats.objects import as_paths, is_delayed, is_frame, is_lazy, yields_batches
from streampca.formats.partitions import files_where
from streampca.formats.sorting import by_content
from streampca.fs.failures import is_about
from streampca.fs.pool import at_once

log = logging.getLogger("streampca")

# The options that apply to all new data of a model, unless the user gives them again.
_REMEMBERED = (
    "keep",
    "key",
    "sample_dims",
    "preprocess",
    "totals_over_chosen",
    "na_values",
    "absent",
    *TEXT_OPTIONS,
)


def open_source(given: Input, *, is_batch: bool = False) -> Source:
    """Open data that is to be fitted afresh. If it `is_batch`, more rows follow."""
    reading = given.reading
    source = with_preprocess(
        open_input(given, Request(reading=reading, is_batch=is_batch)), reading
    )
    return with_feature_weights(source, reading.feature_weights)


def open_as_fitted(
    given: Input,
    schema: Schema,
    earlier: ReadOptions,
    to_fit: bool = False,
    *,
    lacking_are_gaps: bool | None = None,
    passes_over_new_columns: bool = False,
) -> Source:
    """Read new data the way earlier data was read, and line it up with that data's features.

    Data `to_fit` needs its weights, and may not bring further features. `aligned` and `Request`
    explain the other arguments.
    """
    reading, raw = _reading_as_fitted(given.reading, schema, earlier, to_fit=to_fit), schema.raw
    # Rows that are only scored may come with columns that the fit never saw.
    expected = replace(raw, layout=Table()) if raw.is_table and not to_fit else raw
    request = Request(
        reading=reading,
        expected=expected,
        is_scored=not to_fit,
        lacking_are_gaps=bool(lacking_are_gaps),
        passes_over_new_columns=passes_over_new_columns,
    )
    source = open_input(given, request)
    chosen_before = not reading.given("columns") and bool(reading.columns or reading.exclude)
    if to_fit and chosen_before and source.schema.names and raw.names:
        # The earlier choice is repeated by name, so the other columns are no extra features.
        chosen = replace(raw, quantity=source.schema.quantity)
        source = aligned(source, chosen, "the model", to_add=False)
    source = aligned(source, raw, "the model", to_add=to_fit, lacking_are_gaps=lacking_are_gaps)
    source = with_preprocess(source, reading)
    if not to_fit and reading.preprocess is earlier.preprocess:  # the very same function
        return replace(source, schema=schema)
    return aligned(source, schema, "the model", to_add=to_fit)


def listed_input(given: Input) -> Input:
    """Return the input with any paths replaced by the files that they name."""
    return replace(given, data=_listed(given.data, given.reading))


def is_stream(data: Any) -> bool:
    """Tell whether it is an iterable of batches that may be impossible to read again."""
    if not yields_batches(data):
        return False
    return isinstance(data, list | tuple) or registry.format_of_object(data) is None


def is_in_memory(data: Any) -> bool:
    """Tell whether results for this data are plain arrays in memory."""
    return not (is_lazy(data) or as_paths(data) or is_stream(data))


def _listed(data: Any, reading: ReadOptions) -> Any:
    paths = as_paths(data)
    return list_inputs(paths, reading.storage_options) if paths else data


def _reading_as_fitted(
    reading: ReadOptions, schema: Schema, earlier: ReadOptions, *, to_fit: bool
) -> ReadOptions:
    """Fill in what the user did not say from how the fitted data was read."""
    reading = reading.inherit(earlier, *_REMEMBERED)
    if reading.columns is None and reading.exclude is None:
        reading = reading.inherit(earlier, "columns", "exclude")
    if to_fit or not schema.is_table:  # in an array, the weights take up a position
        reading = reading.inherit(earlier, "weights")
    if not reading.totals_over_all:
        return reading
    if schema.totals_width is None or (schema.totals_width == schema.width and not to_fit):
        # The fitted totals ran over just the features, so further columns must not count now.
        return replace(reading, totals_over_chosen=True)
    if reading.weights is None and isinstance(earlier.weights, str):
        # A table that is scored may still hold the weights, which are no counts.
        inherited = reading.inherited | (set() if reading.given("exclude") else {"exclude"})
        exclude = (*(reading.exclude or ()), earlier.weights)
        return replace(reading, exclude=exclude, inherited=inherited)
    return reading


def open_input(given: Input, request: Request) -> Source:
    """Open the whole of what the user passed. A mask runs over all its files or batches."""
    reading = request.reading
    if reading.mask:
        source = open_input(given, replace(request, reading=replace(reading, mask=None)))
        return only_rows(source, reading.mask)
    if given.opened or not is_frame(given.data):
        return _open_data(given.data, request)
    # Every column of a plain frame is a feature, whatever the model remembers.
    preprocess = "lognorm" if reading.totals_over_all else None
    of_frame = ReadOptions(preprocess=preprocess, labelled=reading.labelled)
    return array_features(open_plain_frame(given.data, reading), Request(reading=of_frame))


def _open_data(data: Any, request: Request) -> Source:
    """Open paths, batches or one object, and choose the features."""
    if is_delayed(data):
        data = data.compute()
    data = _listed(data, request.reading)
    if isinstance(data, Listing):
        return _open_listing(data, request)
    request.reading.refuse(
        request.name, "data that is already open", "storage_options", *TEXT_OPTIONS
    )
    if is_stream(data):
        return open_stream(data, request, _open_data)
    if is_batch_list(data):
        return open_batch_list(data, request, _open_data)
    format = registry.format_of_object(data)
    if format is None or format.open_object is None:
        raise InputTypeError(
            f"Cannot read a {type(data).__name__}. Pass a path, an array, a table or batches."
        )
    if format.is_table:
        return table_features(partial(format.open_object, data), request)
    return array_features(format.open_object(data, request), request)


def _open_listing(listing: Listing, request: Request) -> Source:
    """Open the files that `where` does not rule out. The others must still not be written over."""
    if not request.reading.where:
        return _open_every_file(listing, request)
    files, conditions = files_where(listing.files, request.reading.where)
    if not files:
        raise no_rows_left(str(listing.roots[0]))
    reading = replace(request.reading, where=conditions)
    source = _open_every_file(replace(listing, files=files), replace(request, reading=reading))
    used = {file.location.path for file in files}
    others = [file.location for file in listing.files if file.location.path not in used]
    of_others = Provenance(complete=True, unwatched=others)
    return replace(source, provenance=Provenance.joined([source.provenance, of_others]))


def _open_every_file(listing: Listing, request: Request) -> Source:
    """Open the files as their suffixes say, and if one of them is not that, by their content."""
    try:
        source = _open_files(listing.files, request)
    except (InputError, MissingExtraError) as error:
        if isinstance(error.__cause__, ConnectionError):
            raise
        # The suffixes were trusted so far. Only the file that is blamed is looked at first, so
        # that a mistyped option does not cost a read of every file.
        blamed = [file for file in listing.files if is_about(error, file.location)]
        if list(map(by_content, blamed)) == blamed:
            raise
        source = _open_files(list(map(by_content, listing.files)), request)
    if len(listing.files) > 1 and len(listing.roots) == 1:
        source = replace(source, name=str(listing.roots[0]))
    listed = Provenance.of_files(file.dependency for file in listing.files)
    return replace(source, provenance=Provenance.joined([listed, source.provenance]))


def _open_files(files: Sequence[File], request: Request) -> Source:
    for file in files:
        if file.kind == REFUSED:
            raise InputError(f"{file.location}: {file.problem}")
    runs = groupby(files, lambda file: file.kind)
    return concatenate([_open_files_of_kind(kind, list(run), request) for kind, run in runs])


def _open_files_of_kind(kind: str, files: list[File], request: Request) -> Source:
    """Open files of one format as one source, and choose its features."""
    format = registry.format_named(kind)
    if format.open_tables:
        return table_features(partial(format.open_tables, files), request)
    assert format.open_file, f"the format {kind} recognises files, but cannot open them"
    request.reading.refuse(files[0].location, "a file that is not text", *TEXT_OPTIONS)
    open_file = format.open_file
    remote = not files[0].location.local
    sources = at_once(lambda file: open_file(file, request), files, remote=remote)
    sources = list(with_every_variable(sources, request.reading))
    first = sources[0]
    if first.labels.dims and all(each.schema.names == first.schema.names for each in sources):
        joined = concatenate(sources)
        if joined.labels.dims:  # the coordinates fit together, and have one type in all the files
            _warn_of_repeated_times(joined)
            return array_features(joined, request)
    if first.schema.names:  # each may have further names of its own
        return concatenate([array_features(source, request) for source in sources])
    # Each file applies its own row labels, which may not fit together with those of the others.
    opened = [
        with_row_fields(each, request.reading, is_scored=request.is_scored) for each in sources
    ]
    options_left = replace(opened[0][1], labelled=None)
    joined = concatenate([source for source, _ in opened])
    return array_features(joined, replace(request, reading=options_left))


def _warn_of_repeated_times(joined: Source) -> None:
    """Tell of files that overlap. Those of an ensemble do so too, so it is no error."""
    if count := joined.labels.repeated_times:
        log.warning(
            f"{joined.name}: {count:,} times are in more than one file, and each copy is a row. "
            "Unless the files are members of an ensemble, remove the overlap."
        )
