"""Cells that no result can be computed from."""

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputError


class BadCell(InputError):
    """A NaN or an infinity. The caller, who knows files and names, rewords it."""

    def __init__(self, place: int | str, column: int, infinite: bool = False) -> None:
        super().__init__(place, column, infinite)
        self.place, self.column, self.infinite = place, column, infinite

    def __str__(self) -> str:
        place = self.place if isinstance(self.place, str) else f"row {self.place:,}"
        return self.message(place, str(self.column))

    def message(self, place: str, column: str) -> str:
        """Word the error, given the cell's place and its column's name."""
        if self.infinite:
            return (
                f"{place}: column {column} is infinite (inf). "
                "Replace it with a number, or with NaN to treat it as missing."
            )
        return (
            f"{place}: column {column} is missing (NaN). "
            'Use missing="drop" or missing="mean" (--missing), or exclude the column. '
            'With many gaps, missing="model" is the more accurate.'
        )


def refuse(mask: Array, rows: Array, infinite: bool = False) -> None:
    """Raise for the first marked cell. `rows` gives each row's position in its block."""
    if mask.any():
        row = int(np.argmax(mask.any(axis=1)))
        raise BadCell(int(rows[row]), int(np.argmax(mask[row])), infinite)
