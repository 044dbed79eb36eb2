"""Refusing to rebuild rows from scores that say that another model made them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from streampca.core.model.options import MISSING
from streampca.data.options import Input
from streampca.errors import InputError
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.format import File
from streampca.formats.listing import Listing
from streampca.fs.failures import explain_read_errors
from streampca.fs.outputs.sealed import NAME as SEALED_NAME
from streampca.fs.pool import at_once
from streampca.results import annotations
from streampca.results.model import AXES_KEY, MODEL_KEY, NO_AXES, FittedModel
from streampca.results.truncation import truncated

_KEYS = (MODEL_KEY, AXES_KEY)
Record = Mapping[str, Any]  # has those of the keys that the scores carry


def refuse_foreign_scores(fitted: FittedModel, given: Input, *, width: int) -> None:
    """Refuse scores, of which so many are used, unless they carry no id or one that fits.

    `given` must be listed. Fewer or more components of the same fit are fine.
    """
    data, key = given.data, given.reading.key
    if isinstance(data, Listing):
        files = list({_writer_of(file): file for file in data.files}.values())
        found = at_once(lambda file: _of_file(file, key), files, remote=not files[0].location.local)
        records = dict(zip((str(file.location) for file in files), found, strict=True))
    else:
        records = {f"the {type(data).__name__}": _of_object(data, key)}
    for name, record in records.items():
        if not _fits(fitted, record, width):
            raise InputError(
                f"{name}: holds scores of the model {text_of(record.get(MODEL_KEY))}, which mean "
                f"nothing to this one ({fitted.model_id}). Use the model that wrote them, with the "
                "same whiten, or score the rows again."
            )


def _fits(fitted: FittedModel, record: Record, width: int) -> bool:
    """Tell whether scores with this record may lie along the model's axes."""
    if AXES_KEY in record:
        theirs, ours = text_of(record[AXES_KEY]), fitted.axes_id
        return theirs == NO_AXES or theirs.startswith(ours) or ours.startswith(theirs)
    # streampca 0.3.0 recorded only the model's id, which changes with -k and --missing.
    return MODEL_KEY not in record or text_of(record[MODEL_KEY]) in _ids_of_variants(fitted, width)


def _ids_of_variants(fitted: FittedModel, width: int) -> Iterator[str]:
    """Yield the ids of what `transform` can make of a model and still give so many scores."""
    held = len(fitted.score_names)
    for count in (held, *range(width, held)):
        with suppress(InputError):  # it was fitted through gaps, or cannot fill them
            cut = truncated(fitted, count)
            for missing in MISSING:
                with suppress(InputError):
                    yield cut.for_new_rows(whiten=fitted.options.whiten, missing=missing).model_id


def _writer_of(file: File) -> str:
    """Return what the files of one model share in a folder of scores, so that one is read."""
    name = SEALED_NAME.fullmatch(file.location.name)
    return name["model"] if name else file.location.path


def _of_file(file: File, key: str | None) -> Record:
    """Read the record of a file that has the name of one of streampca's outputs."""
    location, name = file.location, file.location.name.lower()
    with explain_read_errors(location):
        if file.kind == "zarr" and (location / "zarr.json").is_file():
            stored = json.loads((location / "zarr.json").read_bytes())
            return dict(stored.get("attributes") or {})
        if file.kind == "parquet":
            import pyarrow.parquet as pq

            with location.open(cache=False) as stream:
                return _decoded(pq.read_metadata(stream).metadata)
    if name.endswith((".nc", ".h5ad")):
        # NetCDF-3 is no HDF5, and streampca writes none.
        with suppress(ImportError, InputError):
            from streampca.formats.arrays.hdf5.handles import opened

            with opened(location) as root:
                if name.endswith(".nc"):
                    return {each: root.attrs[each] for each in _KEYS if each in root.attrs}
                summary = _summary(root.get("uns", {}), key)
                return {each: summary[each][()] for each in _KEYS if each in summary}
    return {}


def _of_object(data: Any, key: str | None) -> Record:
    """Return the record of an output that its own library has opened."""
    if hasattr(type(data), "uns"):
        return dict(_summary(data.uns, key))
    if type(data).__module__.startswith("pyarrow"):
        return _decoded(getattr(getattr(data, "schema", None), "metadata", None))
    attributes: Record = data.attrs if hasattr(type(data), "attrs") else {}
    return attributes


def _summary(uns: Any, key: str | None) -> Any:
    """Return what an AnnData says of its scores, unless another of its matrices is meant."""
    is_meant = key is None or key.endswith(annotations.SCORES)
    return uns.get(annotations.SUMMARY, {}) if is_meant else {}


def _decoded(metadata: Mapping[bytes, bytes] | None) -> Record:
    return {name.decode(errors="replace"): value for name, value in (metadata or {}).items()}
