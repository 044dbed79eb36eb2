"""The largest shapes that an input may declare.

A few bytes of metadata can declare any shape. These limits are far above real data, and are
checked before anything is allocated or counted out from that shape.
"""

from streampca.errors import InputError

# One float64 row of this width takes 2 GB, and a model holds several.
MOST_COLUMNS = 250_000_000
# Reading this many rows of ten bytes at 1 GB/s takes three hours.
MOST_ROWS = 1_000_000_000_000
# Opening this many local files, at 10 µs each, takes a quarter of an hour.
MOST_CHUNKS = 100_000_000


def check_declared(subject: object, *, rows: float = 0, columns: int = 0, chunks: int = 0) -> None:
    """Refuse an input that declares more rows, columns or chunks than the limits."""
    for what, count, most in (
        ("columns", columns, MOST_COLUMNS),
        ("rows", rows, MOST_ROWS),
        ("chunks", chunks, MOST_CHUNKS),
    ):
        if count > most:
            raise InputError(
                f"{subject}: declares {count:,} {what}, and streampca reads at most {most:,}. "
                "Check the shape in its metadata, or pass a part of it."
            )
