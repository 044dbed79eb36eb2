"""HDF5, and the formats built on it: NetCDF-4, .h5ad and MATLAB 7.3."""
