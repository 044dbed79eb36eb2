"""PCA as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streampca.api.arguments import as_input, check_idle_parameters, options_of, resources_of
from streampca.api.measuring import Measuring
from streampca.api.set_output import set_output_only_in_memory
from streampca.api.views import Views
from streampca.api.writing import Writing
from streampca.core.model.options import check_summable
from streampca.errors import InputError
from streampca.formats.objects import can_start_again
from streampca.formats.opening import is_stream
from streampca.fs.locations import Location, PathLike
from streampca.jobs import project
from streampca.jobs.fit import fit
from streampca.jobs.partial_fit import RunningSums
from streampca.results.moments import Accumulated
from streampca.store.model import read_model


@set_output_only_in_memory
class PCA(
    Measuring, Views, Writing, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Exact principal component analysis, for data of any size.

    Wherever a method takes X, that may be a path, URL or glob, an array, a table, an iterable of
    batches, or what `streampca.open` returns. `fit` and `partial_fit` also take `Moments`.

    Threads may share an estimator: some may call `partial_fit` while others use the model.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count, a fraction of the variance, Minka's choice, or all.
    center : bool, default=True
        Subtract each column's mean.
    standardize : bool, default=False
        Divide each column by its standard deviation. A constant column keeps scale 1.
    clip : float or None, default=None
        With `standardize`, cap each standardised value at ±clip, as scanpy's `scale` does.
    whiten : bool, default=False
        Give the scores unit variance. It may be changed after the fit.
    missing : {"error", "drop", "mean", "model"}, default="error"
        Refuse a gap, drop its row, fill in its column's mean, or fit the components to the
        observed cells and score each row from those, so that `inverse_transform` fills its gaps.
        A change after the fit applies to the rows that are scored.
    solver : {"auto", "covariance", "gram", "iterative"}, default="auto"
        All keep the accuracy promise. "auto" takes the fastest that fits in memory.
    memory_limit : str, int or None, default=None
        Working memory for each process, such as "512MB". By default half of what there is.
    n_jobs : int or None, default=None
        Local threads; all cores by default. An active distributed.Client is used instead.
    checkpoint : path, URL or None, default=None
        A folder from which the same fit or write continues after an interruption.
    progress : bool or None, default=None
        By default a bar appears in a terminal or notebook after a second.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        As scikit-learn and dask-ml take them. They change nothing here: the answer is always the
        exact one, and X is never written to.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The axes, by falling variance. Like the other arrays of the model, it is read-only.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        For each axis, its variance, its share of the total, and its singular value.
    mean_, scale_ : ndarray of shape (n_features,)
        What is subtracted from a row, and what it is then divided by.
    noise_variance_ : float
        The mean of the discarded variances.
    n_components_, n_features_in_, n_samples_, n_samples_seen_, feature_names_in_
        As in scikit-learn.
    solver_, n_passes_
        The solver that was used, and how often it read the data.
    n_rows_dropped_, n_cells_filled_, empty_features_
        What was done about gaps, and which features are missing in every row.
    model_ : FittedModel
        All of the above in one immutable object, which later batches do not change.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import streampca
    >>> X = load_iris().data
    >>> pca = streampca.PCA(2, standardize=True).fit(X)
    >>> pca.explained_variance_ratio_.round(2)
    array([0.73, 0.23])
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        center: bool = True,
        standardize: bool = False,
        clip: float | None = None,
        whiten: bool = False,
        missing: str = "error",
        solver: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.standardize = standardize
        self.clip = clip
        self.whiten = whiten
        self.missing = missing
        self.solver = solver
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.progress = progress
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to X, forgetting any earlier rows.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows, or their `Moments`.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: weight 3 equals the row three times.

        Returns
        -------
        self : PCA

        Examples
        --------
        >>> import numpy as np, streampca
        >>> np.save("rows.npy", np.random.default_rng(0).normal(size=(100, 5)))
        >>> streampca.PCA(2).fit("rows.npy").components_.shape
        (2, 5)
        """
        check_idle_parameters(self)
        options = options_of(self)
        fitted, moments = fit(as_input(X), options, resources_of(self), sample_weight)
        sums = None if moments is None else RunningSums.after_fit(moments, fitted.options.missing)
        self._start_from(fitted, sums, options)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The model is solved when it is next used.

        A batch that is refused leaves the estimator as it was.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows, or their `Moments`.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: weight 3 equals the row three times.

        Returns
        -------
        self : PCA

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> streampca.PCA(2).partial_fit(X[:1]).partial_fit(X[1:]).explained_variance_.round(2)
        array([4.23, 0.24])
        """
        options, resources, sums = options_of(self), resources_of(self), self._sums
        check_summable(options.missing, "partial_fit")
        if sums is not None:
            sums.add(self._checked(X), options, resources, sample_weight)
            self._options_at_fit = options
        elif self._model is None:
            check_idle_parameters(self)
            sums = RunningSums.of_first_batch(as_input(X), options, resources, sample_weight)
            self._start_from_batch(sums, options)
        else:
            raise InputError(
                "partial_fit cannot continue this model: one that was loaded or truncated, or "
                "fitted with clip or by a wide solver, holds no moments. Keep them with "
                "Moments.save, or use streampca.update."
            )
        return self

    def transform(self, X: Any) -> Any:
        """Project rows onto the components.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores: in memory for data in memory, lazy for data that is stored or lazy, and
            an iterator of results for an iterable of batches. With `keep` given to
            `streampca.open`, a table of the kept columns and the scores: a Dask DataFrame for
            stored or lazy data, and else a frame of the input's library.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> streampca.PCA(2).fit(X).transform(X[:1]).round(2)
        array([[-2.68,  0.32]])
        """
        # scikit-learn's `set_output` goes around this method: see api/set_output.py.
        return project.transform(self.model_, self._checked(X), resources_of(self))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the model to X, and return the scores of X.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows. It must be possible to read them twice.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Frequencies: weight 3 equals the row three times.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores, as from `transform`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> streampca.PCA(2).fit_transform(X).shape
        (150, 2)
        """
        data = as_input(X).data
        is_read_once = is_stream(data) and not can_start_again(data)
        if is_read_once or isinstance(data, Accumulated):
            raise InputError(
                "fit_transform reads X twice, which this input does not allow. Call fit, then "
                "call transform with the rows again."
            )
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild rows from their scores. A `preprocess` is not undone.

        Parameters
        ----------
        X : data of shape (n_samples, n_components)
            The scores. With fewer columns, only the first components are used.

        Returns
        -------
        array of shape (n_samples, n_features)
            The rows, lazy if the scores are.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> import streampca
        >>> X = load_iris().data
        >>> streampca.PCA(2).fit(X).inverse_transform([[-2.68, 0.32]]).round(1)
        array([[5.1, 3.5, 1.4, 0.2]])
        """
        return project.inverse_transform(self.model_, as_input(X), resources_of(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def load(path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> PCA:
    """Read a model that was written by `PCA.save` or by the command line.

    Parameters
    ----------
    path : path or URL
        The .npz file.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    PCA
        A fitted estimator. It holds no moments, so `partial_fit` cannot continue it.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> streampca.PCA(2).fit(np.eye(5)).save("model.npz")
    >>> streampca.load("model.npz")
    PCA(n_components=2)
    """
    fitted = read_model(Location.of(path, storage_options))
    pca = PCA(**asdict(fitted.options))
    pca.model_ = fitted
    return pca
