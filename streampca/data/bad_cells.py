"""Wording a bad cell: workers know its row, and the client its column's name."""

from collections.abc import Iterator
from contextlib import contextmanager

from streampca.core.cells import BadCell
from streampca.data.schema import Schema
from streampca.data.source import Block
from streampca.errors import InputError


@contextmanager
def placed(block: Block, first_column: int = 0) -> Iterator[None]:
    """Turn a bad cell's row within a block into its place in the input."""
    try:
        yield
    except BadCell as cell:
        _forget_frames(cell)
        place = cell.place if isinstance(cell.place, str) else block.place(cell.place)
        raise BadCell(place, first_column + cell.column, cell.infinite) from None


@contextmanager
def named(schema: Schema) -> Iterator[None]:
    """Turn a bad cell into the user's error, with the name of its column."""
    try:
        yield
    except BadCell as cell:
        _forget_frames(cell)
        raise InputError(cell.message(str(cell.place), schema.describe(cell.column))) from None


def _forget_frames(cell: BadCell) -> None:
    """Drop the traceback. From Python 3.12 on it is a cycle here, which keeps a task's memory."""
    cell.__traceback__ = None
