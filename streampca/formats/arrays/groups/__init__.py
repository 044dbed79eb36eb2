"""What Zarr, HDF5 and NetCDF share: finding the array that is meant, and its conventions."""
