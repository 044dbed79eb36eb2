"""Which sink writes which kind of name."""

from pkgutil import resolve_name

from streampca.errors import OutputError
from streampca.fs.locations import Location
from streampca.sinks.protocol import Sink

# A sink that is given by name is imported when it is first used.
SINKS: dict[str, type[Sink] | str] = {
    ".zarr": "streampca.sinks.zarr:ZarrSink",
    ".nc": "streampca.sinks.netcdf:NetcdfSink",
    ".npy": "streampca.sinks.npy:NpySink",
    ".parquet": "streampca.sinks.parquet:ParquetSink",
    ".csv": "streampca.sinks.csv:CsvSink",
    ".h5ad": "streampca.sinks.h5ad:H5adSink",
}


def register(suffix: str, sink: type[Sink]) -> None:
    """Have outputs whose names end in `suffix` written by `sink`."""
    SINKS[suffix.lower()] = sink


def sink_for(target: Location) -> type[Sink]:
    """Return the sink that the target's name asks for."""
    for suffix in sorted(SINKS, key=len, reverse=True):
        if target.name.lower().endswith(suffix):
            sink = SINKS[suffix]
            return resolve_name(sink) if isinstance(sink, str) else sink
    *others, last = SINKS
    raise OutputError(f"{target}: the name must end in {', '.join(others)} or {last}.")
