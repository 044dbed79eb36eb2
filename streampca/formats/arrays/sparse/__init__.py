"""Compressed sparse matrices: SciPy's in memory, and AnnData's in files."""
