"""Anderson's acceleration of an iteration towards a fixed point."""

from collections import deque

import numpy as np

from streampca.core.tiles import Array

# How many earlier steps are mixed. Each holds two copies of the unknowns.
DEPTH = 6
# Steps that differ by less than this, in squares and relative to their size, count as alike.
_ALIKE = 1e-10
# A step this many times longer than the one before it shows that the mixing has gone astray.
_ASTRAY = 3.0
# Where mixing does not help, this share of the last move is made again. It halves the worst cases.
_MOMENTUM = 0.95


class Anderson:
    """Mixes the last results so that, were the iteration linear, the next step would be least."""

    def __init__(self) -> None:
        self._results: deque[Array] = deque(maxlen=DEPTH)
        self._steps: deque[Array] = deque(maxlen=DEPTH)
        self._last_length = np.inf
        self._mixed = False

    def next_point(self, point: Array, result: Array, weights: Array) -> Array:
        """Return where to go on from, now that `point` has led to `result`.

        `weights` put the unknowns on one scale.
        """
        step = (result - point) * weights
        length = float(np.linalg.norm(step))
        if self._mixed and not length < _ASTRAY * self._last_length:
            return self._start_afresh()
        self._last_length = length
        self._results.append(result)
        self._steps.append(step)
        self._mixed = len(self._steps) > 1
        if not self._mixed:
            return result
        mixed = sum(share * each for share, each in zip(self._shares(), self._results, strict=True))
        if np.vdot((mixed - point) * weights, step) <= 0:
            # Against the step lies a fixed point that the plain iteration moves away from, slowly.
            return np.asarray(result + _MOMENTUM * (result - self._results[-2]))
        return np.asarray(mixed)

    def _start_afresh(self) -> Array:
        """Forget the earlier steps, and return the last result that could be trusted."""
        result = self._results[-1]
        self._results.clear()
        self._steps.clear()
        self._mixed = False
        return result

    def _shares(self) -> Array:
        """Return the shares, adding up to 1, in which the steps come nearest to cancelling."""
        products = np.array([[np.vdot(a, b) for a in self._steps] for b in self._steps])
        products += _ALIKE * np.diag(products.diagonal())
        shares = np.linalg.solve(products, np.ones(len(products)))
        return np.asarray(shares / shares.sum())
