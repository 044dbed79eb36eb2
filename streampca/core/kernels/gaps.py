"""Where a tile's gaps are: as a mask, or as a list where they are few."""

import numpy as np

from streampca.core.tiles import Array

# Below this share of the cells, sparse products over the gaps beat dense ones over the mask.
_FEW_SHARE = 0.04
# In a smaller tile than this, importing SciPy would be all of the work.
_LARGE_TILE_CELLS = 1 << 17


def are_few(mask: Array) -> bool:
    """Say whether FewGaps would be faster than Gaps for this mask."""
    return mask.size >= _LARGE_TILE_CELLS and bool(np.count_nonzero(mask) < _FEW_SHARE * mask.size)


class Gaps:
    """The gaps of a tile, at a cost for each cell."""

    def __init__(self, mask: Array) -> None:
        self._mask = mask

    def counts(self, weights: Array | None) -> tuple[Array, Array]:
        """Return the number of gaps in each column, and their weight."""
        cells = self._mask.sum(axis=0, dtype=np.int32).astype(np.int64)
        if weights is None:
            return cells, cells.astype(np.float64)
        return cells, np.einsum("i,ij->j", weights, self._mask)

    def fill(self, tile: Array, row: Array) -> None:
        """Set each gap of the tile to its column's value in `row`."""
        np.copyto(tile, row, where=self._mask)

    def products(self, tile: Array, gappy: Array, weights: Array | None) -> tuple[Array, Array]:
        """Return ZᵀWU and UᵀWU, where Z is the tile and U marks the gaps of `gappy` columns."""
        mask = self._mask if gappy.all() else self._mask[:, gappy]
        # float32 is exact for counts, and twice as fast.
        marks = mask.astype(np.float32 if weights is None else np.float64)
        weighted = marks if weights is None else marks * weights[:, None]
        return np.dot(tile.T, weighted), np.dot(marks.T, weighted).astype(np.float64)


class FewGaps:
    """The same as Gaps, at a cost for each gap."""

    def __init__(self, mask: Array) -> None:
        self._width = mask.shape[1]
        self._rows, self._columns = np.divmod(np.flatnonzero(mask), self._width)

    def counts(self, weights: Array | None) -> tuple[Array, Array]:
        """Return the number of gaps in each column, and their weight."""
        cells = np.bincount(self._columns, minlength=self._width)
        return cells, np.bincount(self._columns, self._gap_weights(weights), self._width)

    def fill(self, tile: Array, row: Array) -> None:
        """Set each gap of the tile to its column's value in `row`."""
        tile[self._rows, self._columns] = row[self._columns]

    def products(self, tile: Array, gappy: Array, weights: Array | None) -> tuple[Array, Array]:
        """Return ZᵀWU and UᵀWU, where Z is the tile and U marks the gaps of `gappy` columns."""
        from scipy.sparse import csr_array

        shape = (len(tile), int(gappy.sum()))
        columns = (np.cumsum(gappy) - 1)[self._columns]
        starts = np.searchsorted(self._rows, np.arange(len(tile) + 1))
        marks = csr_array((self._gap_weights(None), columns, starts), shape)
        weighted = csr_array((self._gap_weights(weights), columns, starts), shape).T
        return (weighted @ tile).T, (weighted @ marks).toarray()

    def _gap_weights(self, weights: Array | None) -> Array:
        return np.ones(len(self._rows)) if weights is None else weights[self._rows]
