"""Moments: the mergeable summary of some rows, as users hold it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from streampca.core.model.options import Options
from streampca.core.tiles import Array
from streampca.data.options import Input
from streampca.data.selectors import as_selectors, match
from streampca.engine.resources import Resources
from streampca.errors import InputError
from streampca.fs.locations import Location, PathLike
from streampca.jobs.accumulate import accumulate
from streampca.results.moments import Accumulated
from streampca.store.moments import read_moments, save_moments


class Moments:
    """The weight, mean and centred scatter of some rows, from which a model can be fitted.

    Make them with `Moments.of` or `Moments.load`. They are immutable, and `a + b` covers the rows
    of both.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import streampca
    >>> X = load_iris().data
    >>> both = streampca.Moments.of(X[:50]) + streampca.Moments.of(X[50:])
    >>> streampca.PCA(2).fit(both).explained_variance_.round(2)
    array([4.23, 0.24])
    """

    def __init__(self, accumulated: Accumulated) -> None:
        self._accumulated = accumulated

    @classmethod
    def of(
        cls,
        X: Any,
        sample_weight: Any = None,
        *,
        missing: str = "error",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Moments:
        """Read X once and sum up its rows.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            Anything that `PCA.fit` takes.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: weight 3 equals the row three times.
        missing, memory_limit, n_jobs, checkpoint, progress
            As for `PCA`.

        Returns
        -------
        Moments

        Examples
        --------
        >>> import streampca
        >>> streampca.Moments.of([[1.0, 10.0], [3.0, 30.0]], sample_weight=[3, 1])
        Moments(count=4, features=2)
        """
        resources = Resources(
            memory_limit=memory_limit, n_jobs=n_jobs, checkpoint=checkpoint, progress=progress
        )
        missing = Options(missing=missing).missing
        given = with_moments_merged(Input.of(X))
        return cls(accumulate(given, missing, resources, sample_weight))

    @classmethod
    def load(cls, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> Moments:
        """Read a file written by `save` or by `streampca accumulate`.

        Parameters
        ----------
        path : path or URL
            The .npz file.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Returns
        -------
        Moments

        Examples
        --------
        >>> import numpy as np, streampca
        >>> streampca.Moments.of(np.eye(3)).save("part.npz")
        >>> streampca.Moments.load("part.npz").count
        3
        """
        return cls(read_moments(Location.of(path, storage_options)))

    def save(self, path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write an .npz file, all or nothing.

        Parameters
        ----------
        path : path or URL
            Where to write. Only an earlier moments file is ever replaced.
        storage_options : dict, optional
            Passed to fsspec for a URL.

        Examples
        --------
        >>> import streampca
        >>> moments = streampca.Moments.of([[1.0, 10.0], [3.0, 30.0]])
        >>> moments.save("monday.npz")
        """
        save_moments(self._accumulated, Location.of(path, storage_options))

    @property
    def count(self) -> float:
        """The number of rows, or the total of their weights."""
        return self._accumulated.count

    @property
    def mean(self) -> Array:
        """The mean of each feature, and NaN for one that is missing in every row."""
        scatter = self._accumulated.scatter
        return np.where(scatter.empty, np.nan, scatter.mean)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the features, if the rows had any."""
        return self._accumulated.schema.names

    def covariance(self, ddof: int = 1) -> Array:
        """Return the covariance matrix.

        Parameters
        ----------
        ddof : int, default=1
            The divisor is `count - ddof`.

        Returns
        -------
        ndarray of shape (n_features, n_features)

        Examples
        --------
        >>> import streampca
        >>> moments = streampca.Moments.of([[1.0, 10.0], [3.0, 30.0]])
        >>> moments.covariance()
        array([[  2.,  20.],
               [ 20., 200.]])
        """
        if self.count <= ddof:
            raise InputError(f"A covariance needs a count above {ddof}, but it is {self.count:g}.")
        self._accumulated.check_products()
        scatter = self._accumulated.scatter
        in_units = scatter.products / (self.count - ddof)
        return np.asarray(in_units * scatter.unit * scatter.unit[:, None])

    def select(self, columns: Sequence[str | int]) -> Moments:
        """Return the moments of some columns, without reading the rows again.

        Parameters
        ----------
        columns : list of str or int
            Names, globs or 0-based positions.

        Returns
        -------
        Moments

        Examples
        --------
        >>> import streampca
        >>> moments = streampca.Moments.of([[1.0, 10.0], [3.0, 30.0]])
        >>> moments.select([1]).mean
        array([20.])
        """
        schema = self._accumulated.schema
        chosen = match(as_selectors(columns, "columns"), schema.names, schema.width, "Moments")
        if not chosen:
            raise InputError("select needs at least one column.")
        return Moments(self._accumulated.take(np.array(chosen)))

    def __add__(self, other: Moments) -> Moments:
        if not isinstance(other, Moments):
            return NotImplemented
        return Moments(self._accumulated + other._accumulated)

    def __radd__(self, other: int) -> Moments:
        return self if other == 0 else NotImplemented  # so that sum() works

    def __repr__(self) -> str:
        return f"Moments(count={self.count:,}, features={self._accumulated.schema.width:,})"


def with_moments_merged(given: Input) -> Input:
    """Return the input with any Moments, or list of them, as the sums that the jobs take."""
    items = given.data if isinstance(given.data, list | tuple) else [given.data]
    if items and all(isinstance(item, Moments) for item in items):
        return replace(given, data=reduce(Moments.__add__, items)._accumulated)
    return given
