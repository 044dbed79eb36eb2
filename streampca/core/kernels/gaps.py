"""Where a tile's gaps are: as a mask, or as a list where they are few."""

import numpy as np

from streampca.core.tiles import Array

_FEW = 0.04
_LARGE_TILE = 1 << 17  # below this, SciPy's import would be all of the work


def are_few(mask: Array) -> bool:
    return mask.size >= _LARGE_TILE and bool(np.count_nonzero(mask) < _FEW * mask.size)


class Gaps:
    def __init__(self, mask: Array) -> None:
        self._mask = mask

    def counts(self, weights: Array | None) -> tuple[Array, Array]:
        """Each column's gaps, and their weight."""
        cells = self._mask.sum(axis=0, dtype=np.int32).astype(np.int64)
        return cells, 1.0 * cells if weights is None else np.einsum("i,ij->j", weights, self._mask)

    def fill(self, tile: Array, row: Array) -> None:
        np.copyto(tile, row, where=self._mask)

    def products(self, tile: Array, gappy: Array, weights: Array | None) -> tuple[Array, Array]:
        """ZᵀWU and UᵀWU, where U marks the gaps of the `gappy` columns."""
        mask = self._mask if gappy.all() else self._mask[:, gappy]
        # float32 is exact for counts, and twice as fast.
        marks = mask.astype(np.float32 if weights is None else np.float64)
        weighted = marks if weights is None else marks * weights[:, None]
        return np.dot(tile.T, weighted), np.dot(marks.T, weighted).astype(np.float64)


class FewGaps:
    """The same, at a cost for each gap and not for each cell."""

    def __init__(self, mask: Array) -> None:
        self._width = mask.shape[1]
        self._rows, self._columns = np.divmod(np.flatnonzero(mask), self._width)

    def counts(self, weights: Array | None) -> tuple[Array, Array]:
        cells, absent = (
            np.bincount(self._columns, each, self._width) for each in (None, self._of(weights))
        )
        return cells, absent

    def fill(self, tile: Array, row: Array) -> None:
        tile[self._rows, self._columns] = row[self._columns]

    def products(self, tile: Array, gappy: Array, weights: Array | None) -> tuple[Array, Array]:
        from scipy.sparse import csr_array

        slots, shape = (np.cumsum(gappy) - 1)[self._columns], (len(tile), int(gappy.sum()))
        starts = np.searchsorted(self._rows, np.arange(len(tile) + 1))
        marks, weighted = (csr_array((self._of(w), slots, starts), shape) for w in (None, weights))
        turned = weighted.T
        return (turned @ tile).T, (turned @ marks).toarray()

    def _of(self, weights: Array | None) -> Array:
        return np.ones(len(self._rows)) if weights is None else weights[self._rows]
