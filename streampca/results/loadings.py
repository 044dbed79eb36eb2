"""Loadings: what each component means in terms of the features."""

import warnings

import numpy as np

from streampca.core.model.model import Model
from streampca.core.model.options import Options, check_choice
from streampca.core.tiles import Array
from streampca.errors import DataWarning, listed

KINDS = ("weight", "correlation", "regression", "contribution")
# A score's variance is found by taking its squared mean from its mean square. With less than this
# share of the features' squared means left, rounding would reach the sixth digit.
_LEAST_SHARE_OF_MEANS = 1e-10


def loadings_of(model: Model, options: Options, kind: str) -> Array:
    """Return one kind of loadings as components by features, with NaN where there is none.

    There is none for a feature that never had a value, no correlation with something that does
    not vary, and neither that nor a regression for a feature of weight 0.
    """
    check_choice("kind (--loadings)", kind, KINDS)
    with np.errstate(all="ignore"):
        if kind == "weight":
            values = model.components
        elif kind == "contribution":
            values = model.components**2
        elif kind == "regression":
            values = _with_unit_scores(model, options) * model.scale
        else:
            values = _correlations(model, options)
    return np.where(model.empty | ~np.isfinite(values), np.nan, values)


def _correlations(model: Model, options: Options) -> Array:
    """Return Pearson's correlation of each score with each feature."""
    # Without centring, `column_variance` is about zero and not about the mean.
    centred = options.center
    deviations = np.sqrt(model.column_variance) if centred else model.column_spread / model.scale
    both_vary = np.outer(model.explained_variance > 0, deviations > 0)
    correlations = np.clip(_with_unit_scores(model, options) / deviations, -1, 1)
    return np.where(both_vary, correlations, np.nan)


def _with_unit_scores(model: Model, options: Options) -> Array:
    """Return the covariance of each score, scaled to unit variance, with each scaled feature."""
    axes, variances = model.components, model.explained_variance
    if options.center:
        return np.asarray(axes * np.sqrt(variances)[:, None])

    # The axes are those of the products about zero, from which the means must still be taken.
    means = model.column_mean / model.scale * np.sqrt(model.n_samples / (model.n_samples - 1))
    score_means = axes @ means
    covariances = axes * variances[:, None] - np.outer(score_means, means)
    about_mean = variances - score_means**2
    lost = (variances > 0) & (about_mean <= _LEAST_SHARE_OF_MEANS * (means @ means))
    if lost.any():
        names = [f"pc{index + 1}" for index in np.flatnonzero(lost)]
        warnings.warn(
            f"The loadings of {listed(names)} are NaN: the model is not centred, and those scores "
            "vary too little beside the means of the features. Fit with centring.",
            DataWarning,
            stacklevel=2,
        )
    values = covariances / np.sqrt(np.where(lost, np.nan, about_mean))[:, None]
    return np.where(np.outer(variances > 0, model.column_spread > 0), values, 0.0)
