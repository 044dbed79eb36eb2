"""The costs that several solvers have in common.

The rates are rough figures for one core. `benchmarks/solvers.py` shows how well they choose.
None depends on where the files are, so a remote fit makes the same choices as a local one.
"""

from streampca.core.linalg.eigen import LANCZOS_SHARE, SUBSET_SHARE
from streampca.engine.plan import READ_RATE
from streampca.solvers.protocol import Problem

# Up to this many features the covariance solver is never much slower than another, and it alone
# leaves moments to go on from. The wide solvers stay out of the automatic choice.
NARROW_WIDTH = 256
# SYRK in float32 is this much faster than in float64.
FLOAT32_GAIN = 2

# Text, gzip and Dask graphs come about this much more slowly than binary files.
_SLOW_READING = 5
# For each byte: copying a block into memory that is touched for the first time.
KEEPING_SECONDS = 4e-10
# For each stored value: a typical `preprocess`.
_PREPARING_SECONDS = 4e-9
# For each entry of a matrix: scaling, merging and copying it.
_HANDLING_SECONDS = 2e-8
# For each entry of a matrix: one product with a vector, of which Lanczos needs about this many.
_PRODUCT_SECONDS = 3e-10
_PRODUCTS_PER_PAIR, _PRODUCTS_ANYWAY = 4, 60
# For each size³: LAPACK's reduction to tridiagonal form, and that together with every vector.
_SUBSET_SECONDS, ALL_PAIRS_SECONDS = 8e-11, 2e-10
# Matrices held while solving: the sums, the scaled matrix and LAPACK's copy. Finding every pair
# adds the vectors and LAPACK's workspace.
_MATRICES_FOR_SUBSET, _MATRICES_FOR_ALL = 3, 7


def reading_seconds(problem: Problem) -> float:
    """Return the time to read, decode and prepare all of the input once."""
    source = problem.source
    seconds = problem.stored_values * _PREPARING_SECONDS if problem.preprocessed else 0.0
    if source.capabilities.in_memory:
        return seconds
    slow = source.slow_to_decode or source.graph
    return seconds + (source.nbytes or 0) / READ_RATE * (_SLOW_READING if slow else 1)


def rereading_seconds(problem: Problem) -> float:
    """Return the time to read it again while blocks are kept, if there is no memory for them."""
    if problem.source.slow_to_decode:  # they are then on scratch disk
        return 8 * problem.stored_values / READ_RATE
    return reading_seconds(problem)


def eigen_seconds(size: int, count: int | None) -> float:
    """Return the time to handle a matrix, and to solve it as `leading_pairs` would."""
    count = count or size
    handling = size**2 * _HANDLING_SECONDS
    if count <= size // LANCZOS_SHARE:
        products = _PRODUCTS_PER_PAIR * count + _PRODUCTS_ANYWAY
        return handling + size**2 * _PRODUCT_SECONDS * products
    rate = _SUBSET_SECONDS if count <= size // SUBSET_SHARE else ALL_PAIRS_SECONDS
    return handling + size**3 * rate


def eigen_bytes(size: int, count: int | None) -> int:
    """Return the peak memory of solving a matrix for `count` pairs, or for all."""
    few = count is not None and count <= size // SUBSET_SHARE
    return 8 * size * size * (_MATRICES_FOR_SUBSET if few else _MATRICES_FOR_ALL)
