"""How sure a model's variances are, and how many components reach a share of their total."""

import numpy as np

from streampca.core.model.model import Model
from streampca.core.model.spectrum import SAME_SHARE
from streampca.core.tiles import Array

# The shares of the variance that people usually choose a number of components by.
_USUAL_SHARES = (0.9, 0.95, 0.99)


def sampling_errors(model: Model) -> Array:
    """Return the standard error of each variance by North's rule, for independent rows.

    Two components whose variances are closer than this may be any mixture of each other.
    """
    return np.asarray(model.explained_variance * np.sqrt(2 / model.n_samples))


def counts_reaching(model: Model) -> dict[float, int | None]:
    """Return how many components reach 90, 95 and 99%, or None where those that are kept do not."""
    cumulative = np.cumsum(model.explained_variance_ratio)
    short_of = {share: int(np.sum(cumulative < share - SAME_SHARE)) for share in _USUAL_SHARES}
    return {
        share: count + 1 if count < len(cumulative) else None for share, count in short_of.items()
    }
