"""A compiled loop over sparse counts, cached on disk and free of the GIL. It checks no index."""

import numpy as np
from numba import njit

from streampca.core.tiles import Array


@njit(cache=True, nogil=True)
def chosen_shares(
    starts: Array, columns: Array, counts: Array, slots: Array, target: float
) -> tuple[Array, Array, Array, bool]:
    """Scale each row to the total `target`, and keep the columns whose slot is not -1.

    Return the CSR arrays with the slots as columns, and whether all the counts were finite and
    none negative. If not, the arrays mean nothing.
    """
    new_starts = np.zeros(len(starts), np.int32)
    new_columns = np.empty(len(columns) + 1, np.int32)
    shares = np.empty(len(columns) + 1)
    kept, are_counts = np.uint64(0), True
    for row in range(len(starts) - 1):
        first, total = kept, 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            count, slot = counts[entry], slots[columns[entry]]
            total += count
            are_counts &= count >= 0
            # Every entry is written, and the next overwrites it unless it is kept. A branch on
            # that would often be mispredicted.
            new_columns[kept], shares[kept] = slot, count
            kept += np.uint64(slot >= 0)
        are_counts &= total < np.inf
        divisor = total / target
        if divisor > 0:
            for entry in range(first, kept):
                shares[entry] /= divisor
        new_starts[row + 1] = kept
    return shares[:kept].copy(), new_columns[:kept].copy(), new_starts, are_counts
