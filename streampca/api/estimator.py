"""PCA as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streampca.api.arguments import as_input, options_of, resources_of
from streampca.api.set_output import set_output_only_in_memory
from streampca.api.writing import Writing
from streampca.core.model.options import check_summable
from streampca.core.row_statistics.statistic import DEFAULT_ALPHA
from streampca.errors import InputError, StreamPCAError
from streampca.formats.opening import is_stream
from streampca.fs.locations import Location, PathLike
from streampca.jobs import project, row_statistics
from streampca.jobs.fit import fit
from streampca.jobs.partial_fit import RunningSums
from streampca.report import markup
from streampca.results.moments import Accumulated
from streampca.store.model import read_model

_NOTEBOOK_COMPONENTS = 10  # as many as fit on a screen with the cell that made them


@set_output_only_in_memory
class PCA(Writing, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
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
    n_components_, n_features_in_, n_samples_seen_, feature_names_in_
        As in scikit-learn.
    solver_, n_passes_
        The solver that was used, and how often it read the data.
    n_rows_dropped_, n_cells_filled_, empty_features_
        What was done about gaps, and which features are missing in every row.
    model_ : FittedModel
        All of the above in one immutable object, which later batches do not change.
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
        """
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
        """
        options, resources, sums = options_of(self), resources_of(self), self._sums
        check_summable(options.missing, "partial_fit")
        if sums is not None:
            sums.add(self._checked(X), options, resources, sample_weight)
            self._options_at_fit = options
        elif self._model is None:
            sums = RunningSums.of_first_batch(as_input(X), options, resources, sample_weight)
            self._start_from_batch(sums, options)
        else:
            raise InputError(
                "partial_fit cannot continue this model: one that was loaded, or fitted by a wide "
                "solver, holds no moments. Keep them with Moments.save, or use streampca.update."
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
            an iterator of results for an iterable of batches.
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
        """
        data = as_input(X).data
        if is_stream(data) or isinstance(data, Accumulated):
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
            The scores.

        Returns
        -------
        array of shape (n_samples, n_features)
            The rows, lazy if the scores are.
        """
        return project.inverse_transform(self.model_, as_input(X), resources_of(self))

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row under probabilistic PCA.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        array of shape (n_samples,)
            The log-likelihoods of the scaled rows, lazy if X is.
        """
        return row_statistics.log_likelihood(self.model_, self._checked(X), resources_of(self))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean over the rows that can be scored.
        """
        return row_statistics.mean_log_likelihood(self.model_, self._checked(X), resources_of(self))

    def outlier_scores(self, X: Any, alpha: float = DEFAULT_ALPHA) -> row_statistics.Outliers:
        """Measure how far each row lies along the components, and away from them.

        Parameters
        ----------
        X : data of shape (n_samples, n_features)
            The rows.
        alpha : float, default=0.01
            The share of new Gaussian rows that pass each limit by chance.

        Returns
        -------
        Outliers
            Hotelling's `t2` and the residual `q`, their limits, `outlier` and `contributions`.
        """
        return row_statistics.outliers(self.model_, self._checked(X), resources_of(self), alpha)

    def component_maps(self) -> Any:
        """Return the components on the grid that was fitted.

        Returns
        -------
        xarray.DataArray
            One map for each component, with NaN where a cell never had a value.
        """
        return project.component_maps(self._as_fitted())

    def _repr_html_(self) -> str:
        heading = markup.paragraph(repr(self))
        if not self.__sklearn_is_fitted__():
            return heading + markup.paragraph("Not fitted yet.")
        try:
            return heading + markup.overview(self.model_, _NOTEBOOK_COMPONENTS)
        except StreamPCAError as refusal:
            return heading + markup.paragraph(f"No model yet: {refusal}")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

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
    """
    fitted = read_model(Location.of(path, storage_options))
    pca = PCA(**asdict(fitted.options))
    pca.model_ = fitted
    return pca
