"""Writing loadings to a file: a table with a row for each feature, or maps."""

from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.schema import Grid, Schema
from streampca.engine.progress import log
from streampca.errors import OutputError
from streampca.fs.failures import extra
from streampca.fs.outputs import OutputFile
from streampca.jobs.loadings.labels import maps
from streampca.results.loadings import loadings_of
from streampca.results.model import MODEL_KEY, FittedModel
from streampca.sinks.csv import escape_formulas


def write_loadings(fitted: FittedModel, kind: str, output: OutputFile) -> None:
    """Write the loadings as the output's name asks, all or nothing."""
    name = output.location.name.lower()
    if name.endswith(".nc"):
        _write_netcdf(fitted, kind, output)
    elif name.endswith(".csv"):
        _write_csv(_table(fitted, kind), output)
    elif name.endswith(".parquet"):
        import pyarrow.parquet

        with output.create() as file:
            pyarrow.parquet.write_table(_table(fitted, kind), file)
    else:
        raise OutputError(f"{output}: the name must end in .csv, .parquet or .nc.")


def _table(fitted: FittedModel, kind: str) -> Any:
    """Return an Arrow table with a row for each feature: its labels, and then its loadings."""
    schema = fitted.schema
    if schema.is_gridded and not schema.names:
        labels = _places(schema)
    else:
        labels = pa.table({"feature": list(map(schema.label, range(schema.width)))})
    values = loadings_of(fitted.model, fitted.options, kind)
    numbers = [pa.array(column, mask=np.isnan(column)) for column in values]
    return pa.table([*labels.columns, *numbers], [*labels.column_names, *fitted.score_names])


def _places(schema: Schema) -> Any:
    """Return an Arrow table that says where each feature lies, and of which variable it is."""
    if schema.subset:
        return _places(schema.stored).take(schema.subset.positions)
    if schema.variables:
        tables = [
            pa.table({"variable": pa.repeat(name, member.width)} | _coordinates(member.grid))
            for name, member in schema.variables.items()
        ]
        return pa.concat_tables(tables, promote_options="permissive")
    return pa.table(_coordinates(schema.grid))


def _coordinates(grid: Grid | None) -> dict[str, Any]:
    """Return each cell's coordinates, or its index along a dimension that has none."""
    if grid is None:
        return {}
    indices = np.indices(tuple(grid.dims.values()))
    columns = {dim: index.ravel() for dim, index in zip(grid.dims, indices, strict=True)}
    for name in grid.coords:
        values = grid.at_each_cell(name)
        # Arrow takes neither the byte order of NetCDF-3, nor its bytes for text.
        if values.dtype.kind == "S":
            values = np.strings.decode(values, errors="replace")
        columns[name] = values.astype(values.dtype.newbyteorder("="))
    return columns


def _write_csv(table: Any, output: OutputFile) -> None:
    """Write a table as text that a spreadsheet will not run."""
    import pyarrow.csv

    names, escaped = escape_formulas(pa.array(table.column_names))
    columns = [column.combine_chunks() for column in table.columns]
    for index, column in enumerate(columns):
        if pa.types.is_string(column.type):
            columns[index], count = escape_formulas(column)
            escaped += count
    with output.create() as file:
        pyarrow.csv.write_csv(pa.table(columns, names.to_pylist()), file)
    if escaped:
        log.warning(
            f"{output}: {escaped:,} names that a spreadsheet would run as formulas now start with "
            "an apostrophe. To keep them as they are, write .parquet."
        )


def _write_netcdf(fitted: FittedModel, kind: str, output: OutputFile) -> None:
    """Write the variable `loadings`, or one for each fitted variable, with the kind and model."""
    with extra("grids", output):
        import xarray

        from streampca.sinks.netcdf import write_netcdf
    laid_out = maps(fitted, kind)
    if isinstance(laid_out, xarray.DataArray):
        laid_out = laid_out.to_dataset(name="loadings")
    write_netcdf(laid_out.assign_attrs({"kind": kind, MODEL_KEY: fitted.model_id}), output)
