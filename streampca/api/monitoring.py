"""The Python forms of the update and drift commands."""

import os
from typing import Any

from streampca.api.estimator import PCA, load
from streampca.core.model.drift import Drift, Thresholds
from streampca.data.options import Input
from streampca.fs.locations import Location, PathLike
from streampca.jobs import drift as compare
from streampca.jobs.partial_fit import Stream
from streampca.jobs.update import run as job
from streampca.jobs.update.night import Retention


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
    """Fit `pca` to the partitions of X, reading only those that `state` has not seen as they are.

    Returns `pca`, whose `changes_` then counts the partitions and lists the axes that moved.
    """
    given = Input.of(X)
    folder = Location.of(state, given.reading.storage_options)
    retention = Retention(window, window_by, keep_deleted, prune)
    fitted, pca.changes_ = job.update(folder, given, pca._options(), retention, pca._resources())
    pca._stream = Stream.of(fitted, None)
    return pca


def drift(
    reference: PCA | PathLike,
    current: Any,
    *,
    max_angle: float = Thresholds.max_angle,
    max_shift: float = Thresholds.max_shift,
    max_change: float = Thresholds.max_change,
) -> Drift:
    """Compare data, moments or another model with a fitted PCA or its file.

    The result's `drifted` is true if an angle (in degrees), a mean (in standard deviations) or
    the share of the variance explained has moved past its threshold and past sampling error.
    """
    pca = load(reference) if isinstance(reference, str | os.PathLike) else reference
    other = current._fitted() if isinstance(current, PCA) else pca._checked(current)
    limits = Thresholds(max_angle, max_shift, max_change)
    return compare.drift(pca._fitted(), other, limits, pca._resources())
