"""Where a wave runs: on threads of this process, or on a Dask cluster."""
