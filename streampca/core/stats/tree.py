"""The merge tree. Its shape depends only on the number of leaves, not on how they arrive."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Generic, Protocol, Self, TypeVar


class Mergeable(Protocol):
    """A dataclass of arrays and numbers whose `+` is associative and changes neither side."""

    def __add__(self, other: Self) -> Self: ...


Summary = TypeVar("Summary", bound=Mergeable)


@dataclass(frozen=True, kw_only=True)
class Tree(Generic[Summary]):
    """The finished subtrees over the first `leaves` leaves: one for each bit of that number."""

    leaves: int = 0
    roots: tuple[Summary, ...] = ()

    def push(self, summary: Summary, size: int = 1) -> "Tree[Summary]":
        """Add the next subtree, whose `size` is a power of two that divides `leaves`."""
        roots, carry = list(self.roots), size
        while self.leaves & carry:
            summary = roots.pop() + summary
            carry *= 2
        return Tree(leaves=self.leaves + size, roots=(*roots, summary))

    def total(self) -> Summary | None:
        """Return the merge of all the leaves, or None if there are none."""
        return reduce(lambda right, left: left + right, self.roots[::-1]) if self.roots else None


def subtrees(start: int, stop: int) -> Iterator[range]:
    """Yield the fewest whole subtrees that cover these leaves."""
    while start < stop:
        size = 1 << ((stop - start).bit_length() - 1)  # the largest power of two that fits
        while start % size:
            size //= 2
        yield range(start, start + size)
        start += size
