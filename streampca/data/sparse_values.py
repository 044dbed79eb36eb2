"""Sparse values from outside, as checked CSR.

Nothing reaches SciPy or our own loops before its structure is checked: neither looks at bounds.
"""

from typing import Any

import numpy as np
from scipy import sparse

from streampca.core.tiles import Array
from streampca.errors import InputError


def canonical(matrix: Any, name: str) -> Any:
    """Return checked CSR with sorted, unique indices. The argument is left as it is."""
    if matrix.format in ("csr", "csc"):
        shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        check_starts(matrix.indptr, shape[0], len(matrix.indices), len(matrix.data), name)
        check_indices(matrix.indices[: matrix.indptr[-1]], shape[1], name)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            check_indices(indices, size, name)
        if matrix.dtype.kind in "iu" and matrix.dtype.itemsize < 8:  # repeats are about to be added
            matrix = sparse.coo_array((matrix.data.astype(np.int64), matrix.coords), matrix.shape)
    rows = matrix.tocsr()
    return csr_block(rows.data, rows.indices, rows.indptr, rows.shape[1])


def csr_block(data: Array, indices: Array, starts: Array, width: int) -> Any:
    """Return checked arrays as CSR with sorted, unique indices, sharing them if they are so."""
    if not data.dtype.isnative or data.dtype == np.float16:
        data = data.astype(np.promote_types(data.dtype, np.float32).newbyteorder("="))
    narrow = np.int32 if starts[-1] < 2**31 else np.int64
    structure = (indices.astype(narrow, copy=False), starts.astype(narrow, copy=False))
    block = sparse.csr_array(
        tuple(map(_unattached, (data, *structure))), shape=(len(starts) - 1, width)
    )
    if not block.has_canonical_format:
        wide = np.promote_types(data.dtype, np.int64) if data.dtype.kind != "b" else data.dtype
        block = sparse.csr_array((data.astype(wide), *map(np.array, structure)), block.shape)
        block.sum_duplicates()
    return block


def _unattached(array: Array) -> Array:
    """Return the same memory as an array of its own. SciPy copies a view of a much larger one."""
    return np.frombuffer(array, array.dtype) if array.flags.c_contiguous else array


def check_starts(starts: Array, length: int, indices: int, values: int, name: str) -> None:
    """Refuse an indptr that is not of `length` lines within so many indices and values."""
    falls = starts[1:] < starts[:-1]
    if (
        len(starts) != length + 1
        or falls.any()
        or starts[0] < 0
        or starts[-1] > min(indices, values)
    ):
        raise InputError(
            f"{name}: its indptr is corrupt: it must have one more entry than the matrix has rows "
            f"or columns, and rise from 0 to the {values:,} stored values. Write the matrix again."
        )


def check_indices(indices: Array, size: int, name: str) -> None:
    """Refuse indices that lie outside an axis of this size."""
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        wrong = indices[(indices < 0) | (indices >= size)][0]
        raise InputError(
            f"{name}: its indices are corrupt: {wrong:,} is out of range for an axis of "
            f"{size:,}. Write the matrix again."
        )
