"""Dask: the memory plan, reduce, map, checkpoints and progress. Knows no formats."""
