"""Opening the array in a Zarr store, an HDF5 file or a NetCDF file, given its path.

`listed` is the stamp that a listing took of it, which spares taking another. Libraries are
imported when their format is met.
"""

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.formats.arrays.groups.opening import open_group
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.fs.failures import explain_read_errors, extra
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


def open_zarr(
    store: Location, reading: ReadOptions, expected: Schema | None, listed: Dependency | None = None
) -> Source:
    """Open a Zarr array or group, in a folder or a zip file."""
    from streampca.formats.arrays.zarr.group import ZarrGroup
    from streampca.formats.arrays.zarr.stores import open_node, uneven_chunks_allowed

    with uneven_chunks_allowed():
        node = open_node(store, listed.members if listed else None)
        group = ZarrGroup(node=node, name=str(store), listed=listed)
        return open_group(group, reading, expected, is_one_of_many=True)


def open_netcdf_or_hdf5(
    file: Location, reading: ReadOptions, expected: Schema | None, listed: Dependency | None = None
) -> Source:
    """Open a NetCDF-3 file, or an HDF5 file of any kind. They share suffixes."""
    dependency = listed or Dependency.on(file)
    with explain_read_errors(file), open_for_parsing(file, dependency.size) as stream:
        if stream.read(3) == b"CDF":
            from streampca.formats.arrays.netcdf3.group import Netcdf3Group
            from streampca.formats.arrays.netcdf3.header import read_header

            variables = read_header(file, stream)
            classic = Netcdf3Group(node=variables, name=str(file), file=dependency, stream=stream)
            return open_group(classic, reading, expected, is_one_of_many=True)
        with extra("grids" if ".nc" in file.name else "hdf5", file):
            from streampca.formats.arrays.hdf5.group import Hdf5Group
            from streampca.formats.arrays.hdf5.handles import open_root
        with open_root(file, stream) as root:
            group = Hdf5Group(
                node=root["/"], name=str(file), reading=reading, file=file, dependency=dependency
            )
            return open_group(group, reading, expected, is_one_of_many=True)
