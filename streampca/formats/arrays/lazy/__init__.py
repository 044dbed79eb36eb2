"""Arrays that another library reads or computes on demand: Dask and xarray."""
