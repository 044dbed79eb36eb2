"""Mathematics on blocks in memory. Knows no files and no Dask."""
