"""Parquet files, read in batches: a row group is no safe unit of memory."""

from streampca.formats.tables.parquet.source import open_parquet

__all__ = ["open_parquet"]
