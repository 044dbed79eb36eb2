"""What an input knows about its rows besides their numbers: an index, `obs`, coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import Schema

# Makes an Arrow table of some fields of some rows. It is sent to a worker, so it holds little else.
Recipe = Callable[[], Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class ChosenRows:
    """Which rows of an input are used. One bit a row, since a raster may have a billion."""

    bits: Array
    length: int  # of the input
    count: int  # of the rows that are used

    @classmethod
    def of(cls, pieces: Iterable[Array]) -> Self:
        """Join boolean arrays. The length of each but the last is a multiple of eight."""
        packed, length, count = [np.empty(0, np.uint8)], 0, 0
        for piece in pieces:
            packed.append(np.packbits(piece))
            length += len(piece)
            count += int(np.count_nonzero(piece))
        return cls(bits=np.concatenate(packed), length=length, count=count)

    def between(self, start: int, stop: int) -> Array:
        """Return whether each of these rows is used."""
        whole_bytes = np.unpackbits(self.bits[start // 8 : (stop + 7) // 8])
        return whole_bytes[start % 8 :][: stop - start].view(bool)


class RowLabels:
    """The labels of an input's rows. This class has none, and each kind of input has a subclass.

    An array's labels are fields that lie beside it, and are read by the position of a row. Those
    of a table are columns, which the table reads itself, so only `own` and `attach` concern it.
    """

    @property
    def dims(self) -> Sequence[str]:
        """The named dimensions that the rows lie along, if they are those of a labelled array."""
        return ()

    @property
    def fields(self) -> Sequence[str]:
        """The names that `where`, `weights` and `keep` can use."""
        return ()

    @property
    def own(self) -> Sequence[str]:
        """The names that say which row is which. They come first in a table of results."""
        return ()

    @property
    def repeated_times(self) -> int:
        """How many times of several files come again, with nothing to tell them apart."""
        return 0

    def recipe(self, names: Sequence[str], start: int, stop: int) -> Recipe:
        """Return the way to these fields of these rows. The types are the same for any rows."""
        raise KeyError(names)

    def only(self, chosen: ChosenRows) -> RowLabels:
        """Return the labels of the chosen rows."""
        return NO_LABELS

    def followed_by(self, others: Sequence[RowLabels]) -> RowLabels:
        """Return the labels of these rows and of those that follow, if they fit together."""
        return NO_LABELS

    def attach(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        """Return results as the input's own library would hold them, with their rows labelled.

        `names` are those of the columns. Where the columns are features, `schema` describes them.
        """
        return values


NO_LABELS = RowLabels()
