"""Refusing to rebuild rows from scores that say that another model made them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streampca.data.options import Input
from streampca.engine.progress import log
from streampca.errors import InputError
from streampca.formats.arrays.groups.cf import text_of
from streampca.formats.format import File
from streampca.formats.listing import Listing
from streampca.fs.failures import explain_read_errors
from streampca.fs.outputs.sealed import NAME as SEALED_NAME
from streampca.fs.pool import at_once
from streampca.results import annotations
from streampca.results.axes import has_axes
from streampca.results.model import AXES_KEY, MODEL_KEY, FittedModel

_KEYS = (MODEL_KEY, AXES_KEY)
Record = Mapping[str, Any]  # has those of the keys that the scores carry


def refuse_foreign_scores(fitted: FittedModel, given: Input) -> None:
    """Refuse scores that record other axes than the model's. `given` must be listed."""
    data, key = given.data, given.reading.key
    if isinstance(data, Listing):
        files = list({_writer_of(file): file for file in data.files}.values())
        found = at_once(lambda file: _of_file(file, key), files, remote=not files[0].location.local)
        records = dict(zip((str(file.location) for file in files), found, strict=True))
    else:
        records = {f"the {type(data).__name__}": _of_object(data, key)}
    for name, record in records.items():
        _check(fitted, record, name)


def _check(fitted: FittedModel, record: Record, name: str) -> None:
    """Refuse the scores of one file or object. More or fewer components of one fit are fine."""
    writer = text_of(record.get(MODEL_KEY, ""))
    if AXES_KEY in record:
        if not has_axes(fitted.model, text_of(record[AXES_KEY]), whiten=fitted.options.whiten):
            raise InputError(
                f"{name}: holds scores of the model {writer}, whose axes are not those of this "
                f"one ({fitted.model_id}). Use the model that wrote them, with the same whiten, or "
                "score the rows again. To rebuild them with this model all the same, pass just "
                "the numbers, as an array or a .npy file."
            )
    elif writer and writer != fitted.model_id:
        # streampca 0.3.0 recorded only this id, which changes with -k and with a fit's last bits.
        log.warning(
            "%s: holds scores of the model %s, and this is %s. The rows are right only if both "
            "come from a fit of the same data.",
            name,
            writer,
            fitted.model_id,
        )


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
