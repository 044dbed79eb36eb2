"""The covariance that a model stands for under probabilistic PCA, and its inverse."""

import numpy as np

from streampca.core.model.model import Model
from streampca.core.tiles import Array
from streampca.errors import InputError


def covariance(model: Model) -> Array:
    """Return the covariance of the scaled features: each axis's variance, and noise elsewhere."""
    noise = model.noise_variance
    return _with_eigenvalues(model, np.maximum(model.explained_variance, noise), noise)


def precision(model: Model) -> Array:
    """Return the inverse of `covariance`, or refuse if there is none."""
    noise = model.noise_variance
    variances = np.maximum(model.explained_variance, noise)
    rank, features = np.count_nonzero(variances), np.count_nonzero(~model.empty)
    if not noise and rank < features:
        raise InputError(
            f"The covariance has no inverse: the rows vary in only {rank:,} of {features:,} "
            "directions, and the components leave no noise for the others. Keep fewer than "
            f"{rank:,} components, or leave out the features that are constant or redundant."
        )
    return _with_eigenvalues(model, 1 / variances, 1 / noise if noise else 0.0)


def _with_eigenvalues(model: Model, along_axes: Array, elsewhere: float) -> Array:
    """Return a symmetric matrix, which is zero for the features that never had a value."""
    axes = model.components
    matrix = (axes.T * (along_axes - elsewhere)) @ axes
    matrix[np.diag_indices_from(matrix)] += np.where(model.empty, 0.0, elsewhere)
    return np.asarray(matrix)
