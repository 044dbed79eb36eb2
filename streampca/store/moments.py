"""The moments file."""

from streampca.core.stats.scatter import Scatter
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile
from streampca.results.moments import Accumulated
from streampca.store import archive
from streampca.store.described import description, write_described

KIND = "moments"


def save_moments(moments: Accumulated, target: Location) -> None:
    """Write moments where there is nothing, or earlier moments."""
    archive.check_replaceable(target, KIND)
    write_moments(moments, target)


def write_moments(moments: Accumulated, target: Location | OutputFile) -> None:
    """Write moments, all or nothing."""
    origins = sorted(moments.origins)
    write_described(target, KIND, moments.scatter, moments.schema, moments.reading, origins=origins)


def read_moments(source: Location) -> Accumulated:
    """Read a moments file of any released version."""
    with archive.opened(source, KIND) as (header, arrays):
        schema, reading = description(header, arrays)
        return Accumulated(
            scatter=archive.restore(Scatter, arrays),
            schema=schema,
            reading=reading,
            origins=frozenset(header["origins"]),
        )
