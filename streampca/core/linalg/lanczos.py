"""Leading eigenpairs of an operator that is dear to apply: block Lanczos with thick restarts.

With V the basis and F the next block, A V = V H + F B throughout. So the small matrix H gives
the Ritz pairs, and B gives their residuals, without any work on long vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import acosh, inf, log

import numpy as np

from streampca.core.tiles import Array

# A residual of this fraction of a value settles it, if its square over the gap is also small.
_RESIDUAL, _ERROR_BY_GAP = 1e-5, 1e-8
# A residual of this fraction settles it whatever the gap. That is far less than is promised,
# because a value just above many equal ones shows in the residuals with little of its excess.
_RESIDUAL_ALONE = 3e-8
# Residuals mean nothing below these fractions of the largest value, by the size of the dtype.
_FLOORS = {4: 1e-8, 8: 2e-14}
# A float32 search goes this much further, so that its answer still passes in float64.
_FLOAT32_MARGIN = 0.7
# With a residual of this fraction, a pair can stand for itself in the sum of the squared values.
_KNOWN_RESIDUAL = 0.01
# Values closer than this many residuals have not been told apart.
_APART = 100
# The basis has room for this many blocks beside the wanted vectors. A restart keeps half of them.
_SPARE_BLOCKS = 8
# Residuals seldom fall faster than this in a pass, so there is no need to look any sooner.
_FASTEST_FALL = 100.0
# Before this many passes, the Ritz values say little about the gaps.
TELLING_PASSES = 4
_MOST_ROUNDS_OF_PROJECTION = 6


def watched(count: int, size: int) -> int:
    """Return how many pairs to follow. Those past `count` show the gap at the cut."""
    return min(-(-(count + 2) // 4) * 4, size)


def basis_capacity(count: int, block: int, size: int) -> int:
    """Return the most vectors that the basis holds."""
    return min(2 * watched(count, size) + _SPARE_BLOCKS * block, size)


@dataclass(frozen=True, kw_only=True, eq=False)
class Ritz:
    """Approximate eigenpairs, by falling value, of which the first `count` are wanted."""

    values: Array
    vectors: Array  # as columns
    residuals: Array
    count: int
    settled: bool
    probed: Array  # the operator times independent standard normal columns

    def discarded_squares(self) -> float:
        """Return Hutchinson's estimate of the sum of the squared values past `count`."""
        # Further pairs make it more precise. But one that is still rough has much of the probes.
        is_known = self.residuals <= _KNOWN_RESIDUAL * self.values
        is_known[: self.count] = True
        vectors, known = self.vectors[:, is_known], self.values[is_known][self.count :]
        rest = self.probed - vectors @ (vectors.T @ self.probed)
        return float(known @ known + np.einsum("ij,ij", rest, rest) / rest.shape[1])


@dataclass(frozen=True, kw_only=True)
class Search:
    """A search for the leading eigenpairs of a positive semi-definite operator."""

    apply: Callable[[Array], Array]  # multiplies columns; each call is a pass
    size: int
    dtype: type  # of the operator's arithmetic, and so of the basis
    how_many: Callable[[Array], int]  # the count wanted, given the Ritz values so far
    block_for: Callable[[int], int]  # the columns to multiply at once, for a count
    # Whether to go on, given a hopeful guess of the passes to come.
    may_go_on: Callable[[float], bool]

    def from_random_start(self) -> Ritz:
        """Search with the usual block, and again with a wider one if values may be missing.

        A block finds only as many copies of a repeated value as it has columns.
        """
        count = self.how_many(np.zeros(0))
        block = self.block_for(count)
        while True:
            rng = np.random.default_rng(0)
            probes = rng.standard_normal((self.size, min(block, self.size)), np.float32)
            found = self._iterate(probes.astype(np.float64), count, None)
            complete = block >= len(found.values) or len(found.values) == self.size
            if complete or not found.settled or not self._may_lack_copies(found, block):
                return found
            block = len(found.values)

    def from_answer(self, start: Ritz) -> Ritz:
        """Check the answer of a less accurate search, and improve it if need be."""
        return self._iterate(start.vectors, start.count, start.probed)

    def _iterate(self, start: Array, count: int, probed: Array | None) -> Ritz:
        """Return the pairs found from these columns."""
        space = _KrylovSpace(start, self.dtype)
        passes, next_look = 0, 0.0
        while True:
            block = space.next_block
            image = self.apply(block)
            if probed is None:
                probed = image @ (block.T @ start)
            capacity = basis_capacity(count, block.shape[1], self.size)
            space.extend(image, capacity)
            passes += 1
            is_full = capacity < min(len(space) + block.shape[1], self.size)
            is_whole = len(space) == self.size
            may_wait = passes < next_look and not (is_full or is_whole)
            if may_wait and self.may_go_on(0.0):
                continue

            values, rotation, residuals = space.ritz_pairs()
            count = min(self.how_many(values), self.size)
            shown = self.size if is_whole else watched(count, self.size)
            excess = inf
            if len(values) >= shown:
                excess = self._excess(values[:shown], residuals[:shown], count)
            to_come = _passes_to_come(values, count, block.shape[1], excess, passes)
            if excess <= 1 or not self.may_go_on(to_come):
                return Ritz(
                    values=values[:shown],
                    vectors=space.vectors(rotation[:, :shown]),
                    residuals=residuals[:shown],
                    count=count,
                    settled=excess <= 1,
                    probed=probed,
                )
            next_look = passes + (log(excess, _FASTEST_FALL) if excess < inf else 0)
            if is_full and len(values) > shown + capacity // 2:
                kept = (shown + capacity) // 2 - block.shape[1] // 2
                space.restart(values[:kept], rotation[:, :kept])
            space.widen(self.block_for(count))

    def _excess(self, values: Array, residuals: Array, count: int) -> float:
        """Return by what factor the worst residual of a wanted value is still too large.

        A value is off by no more than its residual, or than its square over the gap to the rest.
        """
        values = np.maximum(values, 0.0)
        gaps = np.maximum(values - values[-1] - residuals[-1], 0.0)
        by_gap = np.minimum(_RESIDUAL * values, np.sqrt(_ERROR_BY_GAP * values * gaps))
        allowed = np.maximum(by_gap, self._resolution(values))
        if self.dtype is np.float32:
            allowed *= _FLOAT32_MARGIN
        return float((residuals / allowed)[:count].max())

    def _resolution(self, values: Array) -> Array:
        """Return for each value the error that does not matter, or that cannot be seen."""
        floor = max(_FLOORS[np.dtype(self.dtype).itemsize] * values[0], np.finfo(float).tiny)
        return np.maximum(_RESIDUAL_ALONE * values, floor)

    def _may_lack_copies(self, found: Ritz, block: int) -> bool:
        """Say whether about a block of values lie too close together to have been told apart."""
        values, residuals, resolution = (
            found.values,
            found.residuals,
            self._resolution(found.values),
        )
        run = max(3 * block // 4, 1)
        blur = np.maximum(residuals, resolution)[: found.count]
        for first in range(min(found.count, len(values) - run + 1)):
            # Further copies of the last value that is wanted would change no variance.
            matters = values[first] + residuals[first] - values[found.count - 1] > resolution[first]
            spread = values[first] - values[first + run - 1]
            if matters and spread < _APART * blur[first : first + run].max():
                return True
        return False


def _passes_to_come(values: Array, count: int, block: int, excess: float, passes: int) -> float:
    """Return Chebyshev's estimate. It is hopeful, since Ritz values are spread too widely."""
    if passes < TELLING_PASSES or not 1 < excess < inf or len(values) < 2 * (count + block):
        return 0.0
    last, beyond = values[count - 1], values[count + block - 1]
    if not last > beyond > 0:
        return 0.0
    return log(excess) / acosh(2 * last / beyond - 1)


class _KrylovSpace:
    """An orthonormal basis V, the next block F, and the H and B of A V = V H + F B."""

    def __init__(self, start: Array, dtype: type) -> None:
        self._rng = np.random.default_rng(1)
        self._rows: Array = np.empty((0, len(start)), dtype)  # V transposed, and room to grow
        self._projected = np.zeros((0, 0))
        self._coupling = np.zeros((start.shape[1], 0))
        self.next_block = self._orthonormal(start)

    def __len__(self) -> int:
        return len(self._projected)

    def extend(self, image: Array, capacity: int) -> None:
        """Take the next block into the basis, given the operator times that block."""
        block, old = self.next_block, len(self)
        new = old + block.shape[1]
        if new > len(self._rows):
            room = np.empty((max(new, capacity), len(block)), self._rows.dtype)
            room[:old] = self._rows[:old]
            self._rows = room
        self._rows[old:new] = block.T

        projected = np.zeros((new, new))  # eigh reads the lower triangle only
        projected[:old, :old] = self._projected
        projected[old:, :old] = self._coupling
        projected[old:, old:] = block.T @ image
        self._projected = projected
        # In exact arithmetic, the image has nothing of the vectors to which B does not couple it.
        first = int(np.argmax(np.append(self._coupling.any(axis=0), True)))
        known = projected[old:, first:].astype(self._rows.dtype) @ self._rows[first:new]
        remainder = image - known.T
        self.next_block = self._orthonormal(remainder)
        self._coupling = np.zeros((self.next_block.shape[1], new))
        self._coupling[:, old:] = self.next_block.T @ remainder

    def ritz_pairs(self) -> tuple[Array, Array, Array]:
        """Return the falling Ritz values, their vectors in the basis, and their residuals."""
        values, rotation = np.linalg.eigh(self._projected)
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        return values, rotation, np.linalg.norm(self._coupling @ rotation, axis=0)

    def vectors(self, rotation: Array) -> Array:
        """Return combinations of the basis vectors, as columns."""
        combined = self._rows[: len(self)].T @ rotation.astype(self._rows.dtype)
        return np.asarray(combined, np.float64)

    def restart(self, values: Array, rotation: Array) -> None:
        """Keep only these Ritz pairs."""
        self._rows[: len(values)] = rotation.T.astype(self._rows.dtype) @ self._rows[: len(self)]
        self._projected = np.diag(values)
        self._coupling = self._coupling @ rotation

    def widen(self, width: int) -> None:
        """Add random columns to the next block, if it has fewer than `width`."""
        block = self.next_block
        extra = min(width, len(block) - len(self)) - block.shape[1]
        if extra > 0:
            added = self._rng.standard_normal((len(block), extra))
            self.next_block = self._orthonormal(np.hstack([block, added]))
            self._coupling = (self.next_block.T @ block) @ self._coupling

    def _orthonormal(self, columns: Array) -> Array:
        """Return orthonormal columns that span what these have beyond the basis.

        Where they have nothing, random directions take their place, so the search goes on.
        """
        basis = self._rows[: len(self)]
        columns = columns[:, : len(columns) - len(self)]
        if not columns.shape[1]:
            return columns
        rounding = 100 * np.finfo(basis.dtype).eps
        for _ in range(_MOST_ROUNDS_OF_PROJECTION):
            lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
            columns = columns / np.where(lengths > 0, lengths, 1.0)
            columns -= basis.T @ (basis @ columns.astype(basis.dtype, copy=False))
            products = columns.T @ columns
            spent = products.diagonal() < rounding**2
            if spent.any():
                columns[:, spent] = self._rng.standard_normal((len(columns), int(spent.sum())))
                continue
            values, rotation = np.linalg.eigh(products)
            if values[0] < 1e-12:
                columns = np.linalg.qr(columns)[0]
                continue
            columns = columns @ (rotation / np.sqrt(values))  # several times faster than QR
            if values[0] > 0.01:  # so rounding was magnified ten times at most
                break
        return columns
