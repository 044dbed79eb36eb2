"""A model or moments file: numbers, the features that they describe, and how those were read."""

from collections.abc import Mapping
from typing import Any

from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.store import archive
from streampca.store.schema import decode_schema, encode_schema


def write_described(
    target: Location | OutputFile,
    kind: str,
    record: Any,
    schema: Schema,
    reading: ReadOptions,
    **more: Any,
) -> None:
    described, arrays = encode_schema(schema)
    header = {"features": described, "reading": reading.to_json(), **more}
    archive.save(target, kind, header, arrays | archive.flatten(record))


def description(
    header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> tuple[Schema, ReadOptions]:
    return decode_schema(header["features"], arrays), ReadOptions(**header["reading"])
