"""Blocks that are left in their file, for a kernel that can read them faster by itself.

That takes an uncompressed local array with its rows along the first axis, which is used as it is
stored, in a job that repays compiling. The first block of each task is read in the ordinary way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from streampca.core.tiles import RowsInFile
from streampca.data.source import Block


@dataclass(frozen=True, kw_only=True)
class UnreadBlocks:
    """Blocks of `block_rows` rows that follow each other in a file. The last may be shorter."""

    opened: Callable[[], AbstractContextManager[RowsInFile]]
    block_rows: int
    # Yields one block: the rows from this one to the end of the block that holds it.
    rest_of_block: Callable[[int], Iterator[Block]]


class SkippableReader(ABC):
    """A `Part.read` that can leave blocks unread.

    A source that changes the blocks wraps the function, so that its parts no longer offer this.
    """

    @abstractmethod
    def __call__(self) -> Iterator[Block]:
        """Yield the blocks."""

    @abstractmethod
    def blocks_or_unread(self, least_bytes: int) -> Iterator[Block | UnreadBlocks]:
        """Yield the same rows. Blocks of this size or more are left unread, where they can be."""
