"""The Python forms of the update and drift commands."""

import os
from typing import Any

from streampca.api.arguments import checked_input, options_of, resources_of
from streampca.api.estimator import PCA, load
from streampca.core.model.drift import Drift, Thresholds
from streampca.data.options import Input
from streampca.fs.locations import Location, PathLike
from streampca.jobs import drift as drift_job
from streampca.jobs.update import run as update_job
from streampca.results.model import FittedModel


def update(
    state: PathLike,
    X: Any,
    pca: PCA,
    *,
    window: int | None = None,
    window_by: str | None = None,
    keep_deleted: bool = False,
    prune: bool = False,
) -> PCA:
    """Fit `pca` to the partitions of X, reading only those that are new or have changed.

    Parameters
    ----------
    state : path or URL
        The folder that keeps a summary of each partition between calls.
    X : path, URL, glob, list of them, or the result of `streampca.open`
        The data.
    pca : PCA
        The estimator to fit, whose parameters say what model is wanted.
    window : int, optional
        Use only this many of the last partitions.
    window_by : str, optional
        The partition key that the window runs along.
    keep_deleted : bool, default=False
        Keep partitions that have vanished in the model.
    prune : bool, default=False
        Delete the summaries of partitions that have vanished. With `keep_deleted`, only of those
        that are outside the window, or whose rows are found in others.

    Returns
    -------
    PCA
        `pca` itself. Its `changes_` counts the partitions (`added`, `replaced`, `removed`,
        `unchanged` and `read`) and names them (`partitions` and `waiting`). It also lists the
        `new_columns` that were passed over, and the `axes` that moved.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> rows = np.random.default_rng(0).normal(size=(200, 5))
    >>> np.save("day-1.npy", rows[:100])
    >>> pca = streampca.update("state", "day-*.npy", streampca.PCA(2))
    >>> np.save("day-2.npy", rows[100:])
    >>> pca = streampca.update("state", "day-*.npy", pca)
    >>> pca.n_samples_, pca.changes_.read
    (200, 1)
    """
    given = Input.of(X)
    folder = Location.of(state, given.reading.storage_options)
    retention = update_job.Retention(
        window=window, window_by=window_by, keep_deleted=keep_deleted, prune=prune
    )
    pca.model_, pca.changes_ = update_job.update(
        folder, given, options_of(pca), retention, resources_of(pca)
    )
    return pca


def drift(
    reference: PCA | PathLike,
    current: Any,
    *,
    max_angle: float = Thresholds.max_angle,
    max_shift: float = Thresholds.max_shift,
    max_change: float = Thresholds.max_change,
) -> Drift:
    """Tell whether new data differs from what a model was fitted to.

    Parameters
    ----------
    reference : PCA, path or URL
        A fitted estimator, or its file.
    current : data, Moments or PCA
        What to compare with it.
    max_angle : float, default=10
        How far the leading axes may turn, in degrees.
    max_shift : float, default=0.25
        How far a mean may move, in standard deviations.
    max_change : float, default=0.05
        How much the share of the variance that the reference explains may change.

    Returns
    -------
    Drift
        Its `drifted` is true if a measure has moved past its threshold and past sampling error,
        and its `reasons` say which.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import streampca
    >>> X = load_iris().data
    >>> pca = streampca.PCA(2).fit(X)
    >>> streampca.drift(pca, X).drifted, streampca.drift(pca, X + 1).drifted
    (False, True)
    """
    pca = load(reference) if isinstance(reference, str | os.PathLike) else reference
    fitted = pca.model_
    other: FittedModel | Input
    if isinstance(current, PCA):
        other = current.model_
    else:
        other = checked_input(pca, current, fitted.schema, fitted.reading)
    thresholds = Thresholds(max_angle=max_angle, max_shift=max_shift, max_change=max_change)
    return drift_job.drift(fitted, other, thresholds, resources_of(pca))
