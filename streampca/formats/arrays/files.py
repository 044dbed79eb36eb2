"""Opening the array in a Zarr store, an HDF5 file or a NetCDF file.

Libraries are imported when their format is met.
"""

from streampca.data.source import Source
from streampca.formats.arrays.groups.opening import open_group
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.formats.format import File, Request
from streampca.fs.failures import explain_read_errors, extra


def open_zarr(file: File, request: Request) -> Source:
    """Open a Zarr array or group, in a folder or a zip file."""
    from streampca.formats.arrays.zarr.group import ZarrGroup
    from streampca.formats.arrays.zarr.stores import open_node, uneven_chunks_allowed

    with uneven_chunks_allowed():
        node = open_node(file.location, file.members)
        group = ZarrGroup(node=node, name=str(file.location), listed=file.dependency)
        return open_group(group, request.reading, request.expected, is_one_of_many=True)


def open_netcdf_or_hdf5(file: File, request: Request) -> Source:
    """Open a NetCDF-3 file, or an HDF5 file of any kind. They share suffixes."""
    location, dependency = file.location, file.dependency
    with explain_read_errors(location), open_for_parsing(location, dependency.size) as stream:
        if stream.read(3) == b"CDF":
            from streampca.formats.arrays.netcdf3.group import Netcdf3Group
            from streampca.formats.arrays.netcdf3.header import read_header

            variables = read_header(location, stream)
            classic = Netcdf3Group(
                node=variables, name=str(location), file=dependency, stream=stream
            )
            return open_group(classic, request.reading, request.expected, is_one_of_many=True)
        with extra("grids" if ".nc" in location.name else "hdf5", location):
            from streampca.formats.arrays.hdf5.group import Hdf5Group
            from streampca.formats.arrays.hdf5.handles import open_root
        with open_root(location, stream) as root:
            group = Hdf5Group(
                node=root["/"],
                name=str(location),
                reading=request.reading,
                file=location,
                dependency=dependency,
            )
            return open_group(group, request.reading, request.expected, is_one_of_many=True)
