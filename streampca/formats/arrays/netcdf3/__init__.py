"""NetCDF-3, which is not HDF5: the classic, 64-bit offset and CDF-5 formats."""
