"""Minka's choice of dimension ("Automatic choice of dimensionality for PCA", 2000)."""

from math import lgamma, log, pi

import numpy as np

from streampca.core.tiles import Array


def most_likely_rank(values: Array, samples: float) -> int:
    """Return the rank with the greatest Laplace evidence, given the whole spectrum, falling."""
    size, positive = len(values), int(np.count_nonzero(values))
    if positive <= 1:
        return 1
    values = values / values[0]
    tails = np.cumsum(values[::-1])[::-1]
    best, best_evidence = 1, -np.inf
    prior = spacing = 0.0
    for rank in range(1, min(positive + 1, size)):
        kept, last, rest = values[:rank], values[rank - 1], size - rank
        noise = max(tails[rank] / rest, 1e-15 * values[positive - 1])
        prior += lgamma((rest + 1) / 2) - log(pi) * (rest + 1) / 2 - log(2)
        spacing += _log_sum(last - values[rank:]) + _log_sum(1 / last - 1 / kept[:-1])
        free = size * rank - rank * (rank + 1) / 2
        curvature = spacing + rest * _log_sum(1 / noise - 1 / kept) + free * log(samples)
        evidence = (
            prior
            - samples / 2 * (_log_sum(kept) + rest * log(noise))
            + log(2 * pi) * (free + rank) / 2
            - (curvature + rank * log(samples)) / 2
        )
        if evidence > best_evidence:
            best, best_evidence = rank, evidence
    return best


def _log_sum(values: Array) -> float:
    return float(np.log(np.maximum(values, 1e-300)).sum())  # equal values would give -inf
