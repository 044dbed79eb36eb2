"""Results as one NetCDF-4 file."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.data.schema import Schema
from streampca.data.source import Part, Source
from streampca.errors import OutputError
from streampca.fs.failures import explain_write_errors, extra
from streampca.fs.outputs.file import OutputFile
from streampca.fs.outputs.publishing import Result
from streampca.sinks.pieces import Piece, each_opened
from streampca.sinks.protocol import CHUNK_BYTES, Layout, Results, Sink

with extra("grids", "Writing NetCDF"):
    import h5netcdf
    import xarray

    from streampca.sinks.datasets.contents import Contents, storable


def write_netcdf(data: Any, output: OutputFile) -> None:
    """Write a small Dataset, all or nothing."""
    dataset = xarray.Dataset(
        {str(name).replace("/", "_"): each.variable for name, each in data.data_vars.items()},
        {name: storable(each.variable) for name, each in data.coords.items()},
        data.attrs,
    )
    with explain_write_errors(output), tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.nc")
        dataset.to_netcdf(draft, engine="h5netcdf")
        with output.create() as out:
            out.write(draft.read_bytes())


class NetcdfSink(Sink):
    """Writes bare rows as pieces, each with its kept columns, and copies them to the file."""

    keeps_columns = True

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        if layout.dtype == np.float16:
            raise OutputError("NetCDF has no float16. Use --dtype float32, or write .zarr.")
        contents = Contents.of(layout, layout.rows or 0)
        self.finish_memory = contents.memory
        if layout.keep:
            from streampca.sinks.datasets.columns import check_columns

            check_columns(layout.keep, contents.names)
            self.piece_memory = min(CHUNK_BYTES, contents.memory)

    @classmethod
    def for_source(cls, source: Source, features: Schema | None) -> type[Sink]:
        return _NetcdfOnFrame if source.labels.dims else cls

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        tables = []
        for values, keep in results:
            out.write(np.ascontiguousarray(values).data)
            if self.layout.keep:
                tables.append(keep)
        if tables:
            import pyarrow as pa

            with pa.ipc.new_stream(stream := pa.BufferOutputStream(), self.layout.keep) as writer:
                for table in tables:
                    writer.write(table.cast(self.layout.keep))
            out.write(stream.getvalue())
        return 0

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        contents = Contents.of(self.layout, sum(piece.rows for piece in pieces))
        with result.create_by_path() as path:
            coordinates = contents.skeleton().to_netcdf(path, engine="h5netcdf", compute=False)
            coordinates.compute(scheduler="synchronous")
            with h5netcdf.File(path, "a") as file:
                for dim, size in contents.sizes.items():
                    if str(dim) not in file.dimensions:
                        file.dimensions[str(dim)] = size
                if self.layout.keep:
                    self._write_columns(file, str(next(iter(contents.frame.sizes))), pieces)
                self._write_variables(file, contents, pieces)
        return 0

    def _write_variables(self, file: Any, contents: Contents, pieces: Sequence[Piece]) -> None:
        kept = self.layout.keep.names if self.layout.keep else ()
        for variable in contents.variables:
            stored = file.create_variable(
                variable.name,
                contents.dims_of(variable),
                self.layout.dtype,
                fillvalue=np.nan,
                fill_time="never",  # every value is about to be written
            )
            stored.attrs.update(contents.attrs_of(variable, kept))
        for variable, _, box, values in contents.chunks(pieces, contents.chunk_shape()):
            file[variable.name][box] = values

    def _write_columns(self, file: Any, dim: str, pieces: Sequence[Piece]) -> None:
        import pyarrow as pa

        from streampca.sinks.datasets.columns import Column

        columns = [Column(file, field, dim) for field in self.layout.keep]
        for piece, opened in each_opened([piece for piece in pieces if piece.rows]):
            opened.seek(piece.rows * self.layout.row_bytes)
            table = pa.ipc.open_stream(opened.read()).read_all()
            for column, values in zip(columns, table.columns, strict=True):
                column.append(values)


class _NetcdfOnFrame(NetcdfSink):
    """For rows that lie along dimensions, whose labels are all among the file's coordinates."""

    keeps_columns = False
