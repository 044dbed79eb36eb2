"""Eigenpairs of a positive semi-definite matrix: values falling, vectors as columns."""

from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np

from streampca.core.linalg.blas import one_blas_thread
from streampca.core.tiles import Array

Pairs = tuple[Array, Array]

# Up to here, solving for every pair takes less time than importing SciPy.
_SMALL = 400
# Up to here a matrix stays in cache. Up to the other size, BLAS starts no threads anyway.
_CACHED, _UNTHREADED = 1600, 32
# Each method is the fastest for up to one pair in this many.
LANCZOS_SHARE, SUBSET_SHARE = 15, 5
# ARPACK's tolerance for the wanted pairs. A value's error goes with its square.
_LANCZOS_TOLERANCE = 1e-10
# Its tolerances for the value after them: a wide gap shows sooner than a narrow one.
_GAP_TOLERANCES = (3e-3, 1e-4, 1e-6)
# Divide and conquer keeps the promise for singular values down to this share of the largest.
_DIVIDE_AND_CONQUER_DOWN_TO = 1e-7
# A pivot below this share of its noise is rounding, and ends the factorisation.
_LEAST_PIVOT = 0.25
# Loadings that differ by less than this count as equally large.
_TIE = 1e-6


def leading_pairs(matrix: Array, count: int | None) -> Pairs:
    """Return at least `count` pairs, with errors of a few roundings of the largest value.

    The pair after them comes too, if only roughly: it shows the gap at the cut.
    """
    size = len(matrix)
    if size <= _SMALL:
        with _threads_for(size):
            values, vectors = np.linalg.eigh(matrix)
    elif count is None or count > size // SUBSET_SHARE:
        values, vectors = np.linalg.eigh(matrix)
    elif count <= size // LANCZOS_SHARE and (found := _lanczos(matrix, count)):
        values, vectors = found
    else:
        from scipy.linalg import eigh

        wanted = (size - count - 1, size - 1)
        values, vectors = eigh(matrix, subset_by_index=wanted, check_finite=False)
    return values[::-1], vectors[:, ::-1]


def _threads_for(size: int) -> AbstractContextManager[None]:
    """Use one thread on a matrix in cache. More gain nothing, then spin and slow what follows."""
    return one_blas_thread() if _UNTHREADED < size <= _CACHED else nullcontext()


def _lanczos(matrix: Array, count: int) -> Pairs | None:
    """Return the pairs, or None if Lanczos is slow or has missed a copy of a repeated value."""
    from scipy.linalg.blas import dsymv
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    by_column = matrix if matrix.flags.f_contiguous else matrix.T
    scale = 1 / matrix.diagonal().max()  # ARPACK's tolerance is absolute for small values
    starts = np.random.default_rng(0).standard_normal((2, len(matrix)))

    def solve(found: Array, wanted: int, start: Array, tolerance: float) -> Pairs:
        """Return the leading pairs that are orthogonal to those already `found`."""

        def apply(vector: Array) -> Array:
            image = dsymv(scale, by_column, vector)
            # Not @: NumPy's BLAS threads would compete with SciPy's.
            return np.asarray(image - np.einsum("ij,j", found, np.einsum("ij,i", found, image)))

        operator = LinearOperator(matrix.shape, apply, dtype=np.float64)
        basis = max(2 * wanted + 10, 20)
        restarts = max(len(matrix) // (basis - wanted), 3)
        values, vectors = eigsh(
            operator, wanted, which="LA", v0=start, ncv=basis, maxiter=restarts, tol=tolerance
        )
        return values / scale, vectors

    with suppress(ArpackError), _threads_for(len(matrix)):
        values, vectors = solve(np.empty((len(matrix), 0)), count, starts[0], _LANCZOS_TOLERANCE)
        # What is left must lie below them all.
        for margin in _GAP_TOLERANCES:
            (next_value,), rest = solve(vectors, 1, starts[1], margin)
            if next_value * (1 + 2 * margin) < values[0]:
                return np.append(next_value, values), np.hstack([rest, vectors])
            starts[1] = rest[:, 0]
    return None


def graded_pairs(matrix: Array, noise: Array) -> Pairs:
    """Return every pair, each as accurate as the entries allow, however the columns are scaled.

    Scaled by its noise, the matrix has errors of one size, so pivoted Cholesky finds its
    numerical rank. Pivoted QR then grades the factor, which lets the SVD keep small values.
    """
    from scipy.linalg import qr, svd
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.maximum(noise, np.finfo(np.float64).tiny))
    scaled = matrix / scale
    scaled /= scale[:, None]
    factor, pivots, rank, _ = dpstrf(scaled.T, tol=_LEAST_PIVOT, overwrite_a=True)
    values, vectors = np.zeros(len(matrix)), np.zeros((len(matrix), rank))
    if rank:
        pivots -= 1
        factor = np.triu(factor[:rank]) * scale[pivots]
        graded, order = qr(factor, mode="r", pivoting=True, overwrite_a=True, check_finite=False)
        # Divide and conquer is far faster, but only accurate relative to the largest value.
        smallest = abs(graded[-1, rank - 1] / graded[0, 0])
        driver = "gesdd" if smallest > _DIVIDE_AND_CONQUER_DOWN_TO else "gesvd"
        left, roots, _ = svd(graded.T, full_matrices=False, lapack_driver=driver)
        values[:rank], vectors[pivots[order]] = roots**2, left
    return values, complete_basis(vectors, len(matrix))


def orthonormalised(columns: Array) -> Array:
    """Return orthonormal columns, each in the span of the given ones up to it."""
    products = columns.T @ columns
    lengths = np.sqrt(products.diagonal())
    if lengths.all():
        cosines = products / lengths / lengths[:, None]
        # Nearly orthogonal columns allow Cholesky's way, which is several times faster than QR.
        if np.linalg.norm(cosines - np.eye(len(cosines))) < 0.5:
            factor = np.linalg.cholesky(cosines, upper=True)
            return np.asarray(columns @ (np.linalg.inv(factor) / lengths[:, None]))
    return np.linalg.qr(columns)[0]


def complete_basis(vectors: Array, count: int) -> Array:
    """Extend orthonormal columns to `count`, in a way that depends on their span alone."""
    size, have = vectors.shape
    if have >= count:
        return vectors
    extra = np.random.default_rng(0).standard_normal((count - have, size)).T
    for _ in range(2):
        extra = np.linalg.qr(extra - vectors @ (vectors.T @ extra))[0]
    return np.hstack([vectors, extra])


def fix_signs(components: Array) -> Array:
    """Make the largest loading of each row positive. Of loadings that tie, the first decides."""
    sizes = np.abs(components)
    first = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - _TIE), axis=1)
    signs = np.where(components[np.arange(len(components)), first] < 0, -1.0, 1.0)
    return np.ascontiguousarray(components * signs[:, None] + 0.0)  # adding turns -0 into 0
