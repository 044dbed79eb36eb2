"""A model or moments file: numbers, the features that they describe, and how those were read."""

from collections.abc import Mapping
from typing import Any

from streampca.core.tiles import Array
from streampca.data.options import Reading
from streampca.data.schema import Features
from streampca.fs.locations import Location
from streampca.store import archive


def write_described(
    target: Location, kind: str, record: Any, features: Features, reading: Reading, **more: Any
) -> None:
    described, arrays = features.to_archive()
    header = {"features": described, "reading": reading.to_json(), **more}
    archive.save(target, kind, header, arrays | archive.flatten(record))


def description(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> tuple[Features, Reading]:
    return Features.from_archive(header["features"], arrays), Reading(**header["reading"])
